"""Which pictures there are, and their classes: from a folder, a list or an array."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from leanfit.data.pictures.decoding import as_pixels, is_picture_file
from leanfit.errors import DataError, did_you_mean

MAX_DEPTH = 32
_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_LITTER = ("__macosx", "@eadir", "thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Listing:
    """`items` are paths, Pillow images or arrays. `skipped` are the files that are not pictures."""

    items: Any
    labels: np.ndarray | None = None
    skipped: list[Path] = field(default_factory=list)


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def name_of(items: Sequence[Any], position: int) -> str:
    return str(items[position]) if is_path(items[position]) else f"picture {position}"


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            shown = [own for own in entries if not own.name.startswith(".") and own.name.casefold() not in _LITTER]
    except FileNotFoundError:
        near = (entry.name for entry in folder.parent.glob("*"))
        raise DataError(f"There is no folder {folder}.{did_you_mean(folder.name, near)}") from None
    except OSError as error:
        raise DataError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    return sorted(shown, key=lambda entry: entry.name)


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    if len(above) > MAX_DEPTH:
        raise DataError(f"{folder} lies deeper than the limit of {MAX_DEPTH} folders.")
    if (real := folder.resolve()) not in above:  # A link may lead back up.
        for entry in _entries(folder):
            yield from _files(Path(entry.path), (*above, real)) if entry.is_dir() else [entry.path]


def _pictures_in(folder: Path) -> Listing:
    found = {path: is_picture_file(path) for path in _files(folder)}
    return Listing([path for path in found if found[path]], None, [Path(path) for path in found if not found[path]])


def _subfolders(folder: Path) -> list[Path]:
    """A model that was saved among the classes is not one of them."""
    return [Path(own.path) for own in _entries(folder) if own.is_dir() and not Path(own.path, "model.json").exists()]


def _by_class(folder: Path) -> Listing:
    classes = [(own.name.strip(), _pictures_in(own)) for own in _subfolders(folder)]
    items = [path for _, own in classes for path in own.items]
    if not items:
        raise DataError(f"Expected a folder of pictures for each class in {folder}, and found none.")
    spellings = {name.casefold(): name for name, own in reversed(classes) if own.items}
    labels = np.array([spellings[name.casefold()] for name, own in classes for _ in own.items], object)
    loose = [Path(entry.path) for entry in _entries(folder) if not entry.is_dir()]
    return Listing(items, labels, loose + [path for _, own in classes for path in own.skipped])


def labelled_parts(folder: str | os.PathLike[str]) -> dict[str, Listing]:
    """The pictures under "train", and under "test" and "val" if the folder has those.

    A folder with only one of the two has its pictures under "test": what is scored must not stop training.
    """
    subfolders = _subfolders(Path(folder))
    parts = {_PARTS[own.name.casefold()]: own for own in subfolders if own.name.casefold() in _PARTS}
    if "train" not in parts or not _subfolders(parts["train"]):  # A train is also a thing to recognise.
        if len(subfolders) == 1 and len(_subfolders(subfolders[0])) > 1:  # As an archive unpacks.
            return labelled_parts(subfolders[0])
        return {"train": _by_class(Path(folder))}
    parts = {name: own for name, own in parts.items() if _subfolders(own)}  # A contest's test folder has no labels.
    if "test" not in parts and "val" in parts:
        parts["test"] = parts.pop("val")
    return {name: _by_class(own) for name, own in parts.items()}


def scoring_part(folder: str | os.PathLike[str]) -> Listing:
    """The folder's test pictures if it sets some apart, and otherwise all."""
    parts = labelled_parts(folder)
    return parts.get("test", parts["train"])


def list_pictures(X: Any) -> Listing:
    """From a folder at any depth, one file, a sequence of paths, images or arrays, or one array of many pictures."""
    if is_path(X):
        listing = Listing([os.fspath(X)]) if Path(X).is_file() else _pictures_in(Path(X))
    elif hasattr(X, "shape") and len(X.shape) > 1:
        if len(X.shape) not in (3, 4) or (len(X.shape) == 3 and X.shape[2] == 3):
            raise DataError(
                f"Expected pictures as (pictures, height, width), with channels after the first axis or last; got "
                f"shape {tuple(X.shape)}. Reshape flattened pictures, and put a single one in a list."
            )
        listing = Listing(as_pixels(X))
    elif np.iterable(X):
        listing = Listing([own if is_path(own) or hasattr(own, "convert") else as_pixels(own) for own in X])
    else:
        raise DataError(f"Expected a folder, a list of paths or pictures, or an array; got a {type(X).__name__}.")
    if not len(listing.items):
        raise DataError(f"There is no picture in {X if is_path(X) else 'X'}.")
    return listing


def teaching_part(X: Any) -> Listing:
    """Pictures that need no labels. Those that a folder sets apart for scoring are left out."""
    named = {_PARTS.get(own.name.casefold()) for own in _subfolders(Path(X))} if is_path(X) else set()
    parts = labelled_parts(X) if "train" in named else {}
    return parts["train"] if "test" in parts else list_pictures(X)
