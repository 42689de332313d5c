"""Things in a table that make a score look better than the model is."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from leanfit.data.copies import join_copies
from leanfit.data.encoder import Encoder
from leanfit.data.targets import Tasks
from leanfit.errors import DataError
from leanfit.estimators.rows import Rows
from leanfit.networks.features import sample_rows

_SAMPLE_ROWS, _MOST_COLUMNS, _FEWEST_ROWS = 4000, 300, 40
_GIVES_AWAY = 0.98


def _gives_away(values: np.ndarray, is_category: bool, labels: np.ndarray, is_class: bool) -> bool:
    """Whether each row's label can be read from the row next to it in this column's order."""
    order = np.argsort(values, kind="stable")
    sorted_values, ranks = np.nan_to_num(values[order], nan=np.inf), labels[order]
    comparable = sorted_values[1:] == sorted_values[:-1] if is_category else np.ones(len(order) - 1, bool)
    if comparable.mean() < 0.5:
        return False
    if is_class:
        chance = 1 - np.square(np.bincount(labels.astype(int)) / len(labels)).sum()
        errors = (ranks[1:] != ranks[:-1])[comparable]
        # Sorted classes must change somewhere, and that is not an error.
        return bool(
            max(errors.sum() - (0 if is_category else labels.max()), 0) < (1 - _GIVES_AWAY) * chance * len(errors)
        )
    return bool(np.square(np.diff(ranks))[comparable].mean() < (1 - _GIVES_AWAY) / 4 * 2 * labels.var())


def _leaks(table: np.ndarray, encoder: Encoder, labels: np.ndarray, tasks: Tasks) -> Iterator[str]:
    for task, own in zip(tasks.main, labels.T, strict=False):
        known = ~np.isnan(own)
        if known.sum() < _FEWEST_ROWS:
            continue
        wanted = own[known] if task.classes is not None else pd.Series(own[known]).rank().to_numpy()
        found = [
            encoder.names[origin]
            for values, n_levels, origin in zip(table[known].T, encoder.n_levels, encoder.origins, strict=True)
            if _gives_away(values, n_levels > 0, wanted, task.classes is not None)
        ]
        for name in dict.fromkeys(found):
            yield (
                f"The column {name!r} gives {task.name} away almost by itself. If it will not be known when you "
                f"predict, the score is too good: train again with --drop {name!r}."
            )


def _subjects(table: np.ndarray, encoder: Encoder, labels: np.ndarray) -> Iterator[str]:
    """A column whose values each come many times, and fix several other columns or the label, names subjects."""
    codes = np.stack(
        [pd.factorize(values, use_na_sentinel=False)[0] for values in (*table.T[:_MOST_COLUMNS], *labels.T)]
    )
    counts, n_rows = codes.max(1) + 1, len(table)
    varied = np.array([np.bincount(own).max() < 0.8 * n_rows for own in codes])
    for column in np.argsort(-counts[: -labels.shape[1]], kind="stable"):
        origin = encoder.origins[column]
        if not 10 <= counts[column] <= n_rows / 3 or np.bincount(codes[column]).max() > 0.2 * n_rows:
            continue
        first_row = np.unique(codes[column], return_index=True)[1][codes[column]]
        fixed = ((codes == codes[:, first_row]).mean(1) > 0.995) & varied
        others = {int(o) for o in encoder.origins[:_MOST_COLUMNS][fixed[: -labels.shape[1]]]} - {origin}
        if len(others) >= 2 or (fixed[-labels.shape[1] :].any() and counts[column] >= 4 * counts[-1]):
            name = encoder.names[origin]
            yield (
                f"The rows look like repeated measurements of about {counts[column]:,} subjects, told apart by "
                f"{name!r}. If the model is for new subjects, the score is too good: train again with --group {name!r}."
            )
            return


def without_test_rows(rows: Rows, encoder: Encoder, tasks: Tasks, test: Rows) -> Rows:
    """The training rows that are not copies of test rows."""
    both = np.vstack([encoder.transform(rows.X), encoder.transform(test.X)])
    groups = join_copies(both, np.arange(len(both)))
    own = ~np.isin(groups[: len(rows)], groups[len(rows) :])
    main = [part.labels(tasks)[:, : len(tasks.main)] for part in (rows, test)]
    pairs = (both[: len(rows)], both[len(rows) :]), main
    if own.mean() < 0.5 or all(np.array_equal(ours, theirs, equal_nan=True) for ours, theirs in pairs):
        raise DataError("The test rows are training rows. Give other rows, or no --test.")
    return rows.take(np.flatnonzero(own))


def hazards(rows: Rows, encoder: Encoder, tasks: Tasks) -> list[str]:
    found: list[str] = []
    sample = rows.take(sample_rows(np.flatnonzero(rows.usable()), _SAMPLE_ROWS))
    order = np.random.default_rng(0).permutation(len(sample))  # So that a file sorted by its target fools no one.
    table, labels = encoder.transform(sample.X)[order], sample.labels(tasks)[order]
    found += _leaks(table, encoder, labels, tasks)
    if rows.groups is None and len(sample) >= _FEWEST_ROWS:
        found += _subjects(table, encoder, labels)
    return found
