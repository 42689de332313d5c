"""From a folder, or pictures and labels, to the rows that train, validate and are scored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.copies import join_groups
from leanfit.data.encoder import as_array
from leanfit.data.pictures.decoding import channels_last
from leanfit.data.pictures.finding import Listing, is_path, labelled_parts, list_pictures, name_of
from leanfit.data.pictures.store import Pictures
from leanfit.data.splits import group_codes
from leanfit.errors import DataError
from leanfit.estimators.rows import Rows

_MOST_NAMED = 5


@dataclass(frozen=True)
class Gathered:
    """`unreadable` has a sentence for each picture that could not be read, and `notes` all else that was left out."""

    rows: Rows
    test: Rows | None
    unreadable: list[str]
    notes: list[str]


def some(names: list[str], separator: str = ", ") -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return separator.join(names[:_MOST_NAMED]) + more


def unreadable(pictures: Pictures) -> list[str]:
    return [f"{name_of(pictures.items, row)} was left out: {why}." for row, why in sorted(pictures.problems.items())]


def parts_of(X: Any, y: Any) -> dict[str, Listing]:
    if y is not None:
        if is_path(X):
            raise DataError("A folder's classes are the names of its folders, so give no y; or give a list of paths.")
        listing, labels = list_pictures(X), y if isinstance(y, pd.Series) else as_array(y)
        labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
        if labels.shape != (len(listing.items),):
            raise DataError(f"y needs one label for each of the {len(listing.items):,} pictures; got {labels.shape}.")
        return {"train": replace(listing, labels=labels)}
    if not is_path(X):
        raise DataError("Give y, the pictures' labels; or give as X a folder that has a folder for each class.")
    return labelled_parts(X)


def _joined(listings: list[Listing]) -> Any:
    if len(listings) == 1:
        return listings[0].items
    each = [channels_last(own.items) if isinstance(own.items, np.ndarray) else own.items for own in listings]
    return [item for items in each for item in items]


def gather_parts(
    parts: dict[str, Listing],
    read: Callable[[Any], tuple[Pictures, Any]],
    sample_weight: Any = None,
    groups: Any = None,
) -> Gathered:
    """All parts are read as one, so that a picture in two of them is found. It stays in the part that is judged."""
    pictures, find_copies = read(_joined(list(parts.values())))
    same, readable, first, places = find_copies(), pictures.readable(), 0, {}
    for name, listing in parts.items():
        places[name] = np.arange(first, first := first + len(listing.items))
    skipped = [name_of([path], 0) for listing in parts.values() for path in listing.skipped]
    notes = [f"Skipped, as not labelled pictures: {some(skipped)}."] * bool(skipped)
    rows, judged = {}, np.empty(0, int)
    for name in (own for own in ("test", "val", "train") if own in parts):
        own = places[name]
        twice = np.isin(same[own], judged) & readable[own]
        if not (kept := readable[own] & ~twice).any():
            raise DataError(
                f"Every {name} picture is also among those to score or validate on. Give other pictures for that."
                if twice.any()
                else f"No picture can be read. {unreadable(pictures)[0]}"
            )
        if twice.any():
            names = some([name_of(pictures.items, row) for row in own[twice]])
            notes.append(f"Left out of {name}, as copies of pictures that are scored or validated on: {names}.")
        codes = pd.factorize(same[own])[0]
        if name == "train" and groups is not None:
            codes = join_groups(group_codes(groups, len(own)), codes)
        weights = sample_weight if name == "train" else None
        alone = len(np.unique(codes[kept])) == kept.sum()
        rows[name] = Rows.gather(pictures[own], parts[name].labels, weights, None if alone else codes)
        rows[name] = rows[name].take(np.flatnonzero(kept))
        judged = np.r_[judged, same[own[kept]]]
    trained = same[rows["train"].X.rows]
    if n_copies := len(trained) - len(np.unique(trained)):
        notes.append(f"{n_copies:,} pictures are copies of others. Copies stay on one side of every split.")
    return Gathered(replace(rows["train"], validation=rows.get("val")), rows.get("test"), unreadable(pictures), notes)
