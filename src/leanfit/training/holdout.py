"""Setting rows of a user's data aside."""

from numbers import Real
from typing import Any

import numpy as np

from leanfit.data.splits import Structure, group_codes
from leanfit.errors import DataError, SettingError
from leanfit.training.sources import Numbered, Source, as_source

VALIDATION_SHARE = 0.15


def numbered(source: Source, purpose: str) -> Numbered:
    if not isinstance(source, Numbered):
        raise DataError(f"This data is a stream, whose rows have no numbers. {purpose}")
    return source


def structure_of(source: Numbered, groups: Any) -> Structure:
    """For all of the data's rows. Classes are spread evenly where the targets are at hand."""
    targets, n_rows = source.targets, len(source.rows)
    has_classes = targets is not None and not targets.is_floating_point() and targets.numel() == n_rows
    strata = (
        targets.flatten().unique(return_inverse=True)[1].cpu().numpy()
        if has_classes and targets is not None
        else np.zeros(n_rows, int)
    )
    return Structure(group_codes(groups, n_rows), strata)


def split_off(source: Numbered, structure: Structure, share: float, seed: int) -> tuple[Numbered, Numbered]:
    """The rest, and about `share` of the rows."""
    own = structure.take(source.rows)
    if own.n_groups < 2:
        raise DataError("The data has only one row or group, so nothing can be held out.")
    n_held = min(max(round(share * own.n_groups), 1), own.n_groups - 1)
    # Every group is a fold of its own here, in an order that spreads each class evenly.
    place = own.folds(own.n_groups, np.random.default_rng(seed))
    held = np.isin(place, ((np.arange(n_held) + 0.5) * own.n_groups / n_held).astype(int))
    return source.only(source.rows[~held]), source.only(source.rows[held])


def with_validation(
    source: Source, validation: Any, needed: bool, structure: Structure | None, batch_size: int | None, seed: int
) -> tuple[Source, Source | None]:
    """`validation` is data, a share of the rows to hold out, or None: hold some out only if `needed`."""
    if validation is not None and not isinstance(validation, Real):
        return source, as_source(validation, batch_size, renumber=False)
    if validation is None and not needed:
        return source, None
    share = VALIDATION_SHARE if validation is None else float(validation)
    if not 0 < share < 1:
        raise SettingError(f"validation must be data, or a share between 0 and 1; got {validation!r}.")
    rows = numbered(source, "Give the validation data as validation=.")
    return split_off(rows, structure or structure_of(rows, None), share, seed)
