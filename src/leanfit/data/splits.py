"""What every split of the rows must respect: groups, strata and time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leanfit.errors import DataError


@dataclass(frozen=True)
class Structure:
    """What every split must respect.

    Attributes:
        groups: A code for each row, from 0. Rows of one group stay on one side.
        strata: A code for each row, to spread evenly over the folds.
        time: If given, rows are validated and scored only by models that trained on earlier ones.
    """

    groups: np.ndarray
    strata: np.ndarray
    time: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Structure":
        time = None if self.time is None else self.time[rows]
        return Structure(pd.factorize(self.groups[rows])[0], self.strata[rows], time)

    @property
    def n_groups(self) -> int:
        return int(self.groups.max()) + 1

    def folds(self, n_folds: int, rng: np.random.Generator) -> np.ndarray:
        """Each row's fold. With `time`, folds are stretches of it, the earliest first."""
        if self.time is not None:
            _, moment, counts = np.unique(self.time, return_inverse=True, return_counts=True)
            stretch = ((counts.cumsum() - counts / 2) * n_folds // counts.sum()).astype(int)
            return np.unique(stretch, return_inverse=True)[1][moment]
        sizes = np.bincount(self.groups)
        # A group counts as its rarest stratum, so that rare classes are spread too.
        rarity = np.argsort(np.argsort(np.bincount(self.strata), kind="stable"))
        stratum = np.full(len(sizes), len(rarity))
        np.minimum.at(stratum, self.groups, rarity[self.strata])
        order = np.lexsort((rng.random(len(sizes)), -sizes, stratum))
        place = np.arange(len(sizes)) % (2 * n_folds)  # Dealt back and forth, which evens out the sizes.
        fold = np.empty(len(sizes), int)
        fold[order] = np.minimum(place, 2 * n_folds - 1 - place)
        return fold[self.groups]

    def may_train(self, fold: np.ndarray, held_out: int) -> np.ndarray:
        """The rows that a model may learn from if it is judged on this fold."""
        if self.time is None:
            return fold != held_out
        rows = (fold < held_out) & ~np.isin(self.groups, self.groups[fold == held_out])
        if not rows.any():
            raise DataError(
                "No row is both earlier than the held-out ones and of another group. Either every row has the same "
                "time, or every group goes on to the end: give only the time to predict the future of these groups, "
                "or only the groups to predict new ones."
            )
        return rows


def group_codes(groups: Any, n_rows: int) -> np.ndarray:
    """Codes from 0 for one column of groups, or for the combinations of several. A gap is a group too."""
    if groups is None:
        return np.arange(n_rows)
    frame = groups if isinstance(groups, pd.DataFrame) else pd.DataFrame(np.asarray(groups))
    if len(frame) != n_rows:
        raise DataError(f"groups has {len(frame):,} rows, but X has {n_rows:,}.")
    return frame.groupby([values for _, values in frame.items()], sort=False, dropna=False).ngroup().to_numpy()


def strata_of(labels: np.ndarray, is_class: bool) -> np.ndarray:
    """Classes, or tenths of a number's range; a missing label is a stratum of its own."""
    known = ~np.isnan(labels)
    if not is_class and known.any():
        labels = np.searchsorted(np.quantile(labels[known], np.linspace(0.1, 0.9, 9)), labels)
    return np.where(known, labels + 2, 0).astype(int)
