"""A path or standard input to unpacked bytes, and bytes to UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa

from leanfit.data.files.limits import check_bytes
from leanfit.errors import DataError, did_you_mean

ZIP_MAGIC = b"PK\x03\x04"
ARCHIVE_ERRORS = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

# More code pages make the guess worse: a few accents among numbers look alike in all of them.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "latin-1")
_UNPACKERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda packed: pa.CompressedInputStream(packed, "zstd"),
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}


def load_bytes(source: str | Path) -> bytes:
    """The content of a file, unpacked if its first bytes say that it is compressed."""
    data = _read_limited(sys.stdin.buffer) if str(source) == "-" else _read_file(Path(source))
    try:
        return _unpack(data)
    except DataError:
        raise
    except (*ARCHIVE_ERRORS, ValueError) as error:
        raise DataError(f"The compressed file is damaged or cut short ({error}).") from error


def to_utf8(data: bytes, encoding: str | None, notes: list[str]) -> bytes:
    if encoding is None:
        import chardet

        encoding = chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
        if encoding is None:
            raise DataError("This is not text, Parquet or a workbook. If it is text, give --encoding.")
        if encoding.lower() not in ("ascii", "utf-8", "utf-8-sig"):
            notes.append(f"Read as {encoding} text; --encoding overrides that.")
    try:
        data = data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
    except LookupError:
        raise DataError(f"--encoding {encoding!r} is not a known text encoding.") from None
    except UnicodeError as error:
        raise DataError(f"The text is not {encoding} ({error}). Give the right --encoding.") from error
    if b"\0" in data:
        raise DataError(f"Read as {encoding}, the file holds NUL characters. If it is text, give --encoding.")
    return data


def _read_file(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise DataError("This is a folder, not a file.")
        check_bytes(path.stat().st_size)
        if path.is_file():
            return path.read_bytes()
        with path.open("rb") as pipe:
            return _read_limited(pipe)
    except FileNotFoundError:
        neighbours = (neighbour.name for neighbour in path.parent.glob("*"))
        raise DataError(f"There is no such file.{did_you_mean(path.name, neighbours)}") from None
    except OSError as error:
        raise DataError(f"The file cannot be read: {error.strerror}.") from error


def _read_limited(stream: Any) -> bytes:
    content = io.BytesIO()
    while block := stream.read(2**24):
        check_bytes(content.tell() + len(block))
        content.write(block)
    return content.getvalue()


def _unpack(data: bytes) -> bytes:
    for magic, unpacker in _UNPACKERS.items():
        if data.startswith(magic):
            return _read_limited(unpacker(io.BytesIO(data)))
    if not data.startswith(ZIP_MAGIC):
        return data
    archive = zipfile.ZipFile(io.BytesIO(data))
    check_bytes(sum(member.file_size for member in archive.infolist()))
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if "xl/workbook.xml" in names:
        return data
    if len(names) != 1:
        raise DataError(f"The archive holds {len(names)} files. Unpack it and name one.")
    return _read_limited(archive.open(names[0]))
