"""Replacing a file so that a kill or a full disk leaves the old one whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from leanfit.errors import ModelFileError

DRAFT_PREFIX = ".leanfit-draft-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. When the block ends well, that file takes the place of `path` in one step."""
    draft = path.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ModelFileError(f"Cannot write {path}: {error.strerror or error}.") from error
