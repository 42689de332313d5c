"""A path or standard input to unpacked bytes, and bytes to UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import pyarrow as pa

from leanfit.data.files.limits import check_bytes
from leanfit.errors import DataError, did_you_mean

_MOST_UNPACKED_IN_MEMORY = 2**28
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


@contextmanager
def opened(source: str | Path) -> Iterator[Any]:
    """A stream of the content of a file or of standard input, unpacked if its first bytes say that it is compressed."""
    with nullcontext(sys.stdin.buffer) if str(source) == "-" else _open_file(Path(source)) as raw:
        stream: Any = raw if hasattr(raw, "peek") else io.BufferedReader(raw)
        start = stream.peek(8)
        try:
            if start.startswith(ZIP_MAGIC):
                yield _unzipped(stream if stream.seekable() else io.BytesIO(read_limited(stream)))
            else:
                yield next((unpack(stream) for magic, unpack in _UNPACKERS.items() if start.startswith(magic)), stream)
        except ARCHIVE_ERRORS as error:
            raise DataError(f"The file is damaged or cut short ({error}).") from error


def detect_encoding(data: bytes) -> str:
    import chardet

    enough = 4096 if data.isascii() else len(data)
    encoding = chardet.detect(data, max_bytes=enough, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise DataError("This is not text, Parquet or a workbook. If it is text, give --encoding.")
    return str(encoding)


def note_encoding(detected: str, notes: list[str]) -> None:
    if detected.lower() not in ("ascii", "utf-8", "utf-8-sig"):
        notes.append(f"Read as {detected} text; --encoding overrides that.")


def to_utf8(data: bytes, encoding: str | None, notes: list[str]) -> bytes:
    if encoding is None:
        encoding = detect_encoding(data)
        note_encoding(encoding, notes)
    try:
        data = data if encoding == "ascii" and data.isascii() else data.decode(encoding).encode()
    except LookupError:
        raise DataError(f"--encoding {encoding!r} is not a known text encoding.") from None
    except UnicodeError as error:
        raise DataError(f"The text is not {encoding} ({error}). Give the right --encoding.") from error
    if b"\0" in data:
        raise DataError(f"Read as {encoding}, the file holds NUL characters. If it is text, give --encoding.")
    return data.removeprefix(codecs.BOM_UTF8)


def _open_file(path: Path) -> Any:
    try:
        if path.is_dir():
            raise DataError("This is a folder, not a file.")
        return path.open("rb")
    except FileNotFoundError:
        neighbours = (neighbour.name for neighbour in path.parent.glob("*"))
        raise DataError(f"There is no such file.{did_you_mean(path.name, neighbours)}") from None
    except OSError as error:
        raise DataError(f"The file cannot be read: {error.strerror}.") from error


def read_limited(stream: Any, start: bytes = b"") -> bytes:
    """`start`, and all that is left of the stream."""
    if isinstance(getattr(stream, "raw", None), io.FileIO) and stream.seekable() and not start:
        check_bytes(os.fstat(stream.fileno()).st_size)
        return bytes(stream.read(os.fstat(stream.fileno()).st_size))
    # Past a point it goes to disk, so that a small file that unpacks to no end is refused before memory runs out.
    with SpooledTemporaryFile(_MOST_UNPACKED_IN_MEMORY) as content:
        content.write(start)
        while block := stream.read(2**24):
            check_bytes(content.tell() + len(block))
            content.write(block)
        content.seek(0)
        return content.read()


def _unzipped(stream: Any) -> Any:
    """The one file in an archive, or the archive itself if it is a workbook."""
    try:
        archive = zipfile.ZipFile(stream)
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) == 1:
            return archive.open(names[0])
    except ValueError as error:
        raise zipfile.BadZipFile(error) from error
    if "xl/workbook.xml" not in names:
        raise DataError(f"The archive holds {len(names)} files. Unpack it and name one.")
    check_bytes(sum(member.file_size for member in archive.infolist()))
    stream.seek(0)
    return stream
