"""The model folder: `model.json` and one safetensors file, replaced so that a kill leaves the old or the new whole.

The weights' file is named after its checksum, and is written first. Replacing `model.json` then switches models
in one step.
"""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from leanfit.errors import ModelFileError, did_you_mean
from leanfit.storage.atomic import DRAFT_PREFIX, replacing

VERSION = 1
DESCRIPTION, REPORT = "model.json", "report.html"
_FORMAT = "leanfit model"
_OPENING = json.dumps({"format": _FORMAT})[:-1].encode()
_WEIGHTS = re.compile(r"weights-[0-9a-f]{16}\.safetensors")
_MOST_JSON_BYTES = 256 * 2**20


def _is_leftover(path: Path) -> bool:
    return path.name.startswith(DRAFT_PREFIX) or _WEIGHTS.fullmatch(path.name) is not None


def _holds_a_model(folder: Path) -> bool:
    if not (folder / DESCRIPTION).is_file():
        return False
    with (folder / DESCRIPTION).open("rb") as description:
        return _FORMAT.encode() in description.read(4 * len(_OPENING))


def check_destination(folder: Path) -> None:
    """Refuse a place where saving would fail, or would mix a model in with something else."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not nearest.is_dir():
            raise ModelFileError(f"Cannot save to {folder}: {nearest} is a file, and a model is a folder.")
        if not os.access(nearest, os.W_OK):
            raise ModelFileError(f"Cannot save to {folder}: {nearest} is not writable.")
        strangers = nearest == folder and any(
            not _is_leftover(p) and not p.name.startswith(".") for p in folder.iterdir()
        )
        if strangers and not _holds_a_model(folder):
            raise ModelFileError(f"{folder} has files in it and is not a leanfit model. Choose a new or empty folder.")
    except OSError as error:
        raise ModelFileError(f"Cannot save to {folder}: {error.strerror}.") from error


def _checksum(content: Any, weights: str) -> str:
    return hashlib.sha256(json.dumps([content, weights], allow_nan=False).encode()).hexdigest()


def write_folder(folder: Path, content: Any, tensors: dict[str, np.ndarray]) -> None:
    check_destination(folder)
    data = safetensors.numpy.save(tensors)
    digest = hashlib.sha256(data).hexdigest()
    weights = folder / f"weights-{digest[:16]}.safetensors"
    document = {
        "format": _FORMAT,
        "version": VERSION,
        "checksum": _checksum(content, digest),
        "weights": digest,
        "content": content,
    }
    with replacing(weights) as draft:
        draft.write_bytes(data)
    with replacing(folder / DESCRIPTION) as draft:
        draft.write_text(json.dumps(document), encoding="utf-8")
    for path in folder.iterdir():  # The old report describes the old model.
        if path != weights and (_is_leftover(path) or path.name == REPORT):
            path.unlink(missing_ok=True)


def _read_document(folder: Path) -> dict[str, Any]:
    path = folder / DESCRIPTION
    if not folder.exists():
        near = [entry.name for entry in folder.parent.glob("*") if entry.is_dir()]
        raise ModelFileError(f"There is no model at {folder}.{did_you_mean(folder.name, near)}")
    if not path.is_file():
        raise ModelFileError(f"{folder} is not a leanfit model folder: it has no {DESCRIPTION}.")
    if path.stat().st_size > _MOST_JSON_BYTES:
        raise ModelFileError(f"{path} is larger than the limit of {_MOST_JSON_BYTES >> 20} MB.")
    document = json.loads(path.read_bytes())
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ModelFileError(f"{folder} is not a leanfit model folder: its {DESCRIPTION} is from something else.")
    if document.get("version") != VERSION:
        raise ModelFileError(
            f"{folder} has format version {document.get('version')!r}, and this leanfit reads version {VERSION}. "
            "If a newer leanfit saved it, upgrade."
        )
    return document


def read_folder(folder: Path) -> tuple[Any, dict[str, np.ndarray]]:
    try:
        document = _read_document(folder)
        content, digest = document.get("content"), str(document.get("weights"))
        weights = folder / f"weights-{digest[:16]}.safetensors"
        if document.get("checksum") != _checksum(content, digest) or not _WEIGHTS.fullmatch(weights.name):
            raise ModelFileError(f"The model in {folder} is damaged: {DESCRIPTION} was changed after it was saved.")
        if not weights.is_file():
            raise ModelFileError(f"The model in {folder} is damaged: {weights.name} is missing.")
        data = weights.read_bytes()
        if hashlib.sha256(data).hexdigest() != digest:
            raise ModelFileError(f"The model in {folder} is damaged: {weights.name} was cut short or changed.")
        return content, safetensors.numpy.load(data)
    except ModelFileError:
        raise
    except OSError as error:
        raise ModelFileError(f"Cannot read the model in {folder}: {error.strerror}.") from error
    except (ValueError, KeyError, RecursionError, safetensors.SafetensorError) as error:
        raise ModelFileError(f"The model in {folder} is damaged: {error}.") from error
