"""Which pictures there are, and their classes: from a folder, a list or an array."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from leanfit.data.pictures.decoding import as_pixels, is_picture_file
from leanfit.errors import DataError, did_you_mean

MAX_DEPTH = 32
_PARTS = {"train": "train(ing)?", "val": "val|valid|validation|dev", "test": "test(ing)?"}
_LITTER = ("__macosx", "@eadir", "thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Listing:
    """`items` are paths, Pillow images or arrays. `skipped` are the files and folders that were passed over."""

    items: Any
    labels: np.ndarray | None = None
    skipped: list[Path] = field(default_factory=list)


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def name_of(items: Sequence[Any], position: int) -> str:
    """Printable, even where the name of a file is not valid text."""
    return os.fsencode(items[position]).decode(errors="replace") if is_path(items[position]) else f"picture {position}"


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            shown = [own for own in entries if not own.name.startswith(".") and own.name.casefold() not in _LITTER]
    except FileNotFoundError:
        near = (entry.name for entry in folder.parent.glob("*"))
        raise DataError(f"There is no file or folder {folder}.{did_you_mean(folder.name, near)}") from None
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
    classes = [(name_of([own.name], 0).strip(), _pictures_in(own)) for own in _subfolders(folder)]
    items = [path for _, own in classes for path in own.items]
    if not items:
        raise DataError(f"Expected a folder of pictures for each class in {folder}, and found none.")
    spellings = {name.casefold(): name for name, own in reversed(classes) if own.items}
    labels = np.array([spellings[name.casefold()] for name, own in classes for _ in own.items], object)
    loose = [Path(entry.path) for entry in _entries(folder) if not entry.is_dir()]
    return Listing(items, labels, loose + [path for _, own in classes for path in own.skipped])


def _part_named(folder: Path) -> str | None:
    words = re.split("[^a-z]+", folder.name.casefold())
    return next((part for part, pattern in _PARTS.items() if any(re.fullmatch(pattern, own) for own in words)), None)


def _unwrapped(folder: Path) -> Path:
    """An archive often unpacks into one more folder."""
    inner = _subfolders(folder)
    return _unwrapped(inner[0]) if len(inner) == 1 and not inner[0].is_symlink() and _subfolders(inner[0]) else folder


def _only_classes(folder: Path) -> Listing:
    for place in (folder, *_subfolders(folder)[:1]):
        if len(names := {_part_named(own) for own in _subfolders(place)}) > 1 and None not in names:
            raise DataError(
                f"The folders in {place} are named like splits, and not like classes. Arrange the pictures as "
                "train/CLASS/ and test/CLASS/."
            )
    return _by_class(folder)


def labelled_parts(folder: str | os.PathLike[str]) -> dict[str, Listing]:
    """The pictures under "train", and under "test" and "val" if the folder has those.

    A folder with only one of the two has its pictures under "test": what is scored must not stop training.
    """
    subfolders = _subfolders(top := _unwrapped(Path(folder)))
    places = {part: own for own in reversed(subfolders) if (part := _part_named(own))}
    # A train is also a thing to recognise.
    if "train" not in places or not _subfolders(places["train"]) or (len(places) == 1 < len(subfolders)):
        return {"train": _only_classes(top)}
    parts = {name: _by_class(_unwrapped(own)) for name, own in places.items() if _subfolders(own)}
    classes = {name: {label.casefold() for label in np.ravel(own.labels)} for name, own in parts.items()}  # type: ignore[arg-type]
    parts = {name: own for name, own in parts.items() if classes[name] & classes["train"]}  # A contest's has no labels.
    unused = [own for own in subfolders if own not in [places[name] for name in parts]]
    parts["train"] = replace(parts["train"], skipped=unused + parts["train"].skipped)
    if "test" not in parts and "val" in parts:
        parts["test"] = parts.pop("val")
    return parts


def scoring_part(folder: str | os.PathLike[str]) -> Listing:
    """The folder's test pictures if it sets some apart, and otherwise all."""
    parts = labelled_parts(folder)
    return parts.get("test", parts["train"])


def list_pictures(X: Any) -> Listing:
    """From a folder at any depth, one file, a sequence of paths, images or arrays, or one array of many pictures."""
    if is_path(X):
        listing = Listing([os.fspath(X)]) if Path(X).is_file() else _pictures_in(Path(X))
    elif hasattr(X, "convert"):
        listing = Listing([X])
    elif hasattr(X, "shape") and len(X.shape) > 1:
        if len(X.shape) not in (3, 4) or (len(X.shape) == 3 and X.shape[2] <= 4):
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
    has_parts = is_path(X) and "train" in map(_part_named, _subfolders(_unwrapped(Path(X))))
    parts = labelled_parts(X) if has_parts else {}
    return parts["train"] if "test" in parts else list_pictures(X)
