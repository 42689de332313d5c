"""Who trains and who validates on which row. A member is two weights for each row."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from leanfit.data.splits import Structure
from leanfit.errors import DataError, SettingError

_BOOTSTRAP_VALIDATION_FOLDS = 7


@dataclass(frozen=True)
class Plan:
    """`training` and `validation` are (folds, rows) counts. A row with both at zero is unseen by that fold."""

    training: np.ndarray
    validation: np.ndarray
    name: str

    @property
    def n_folds(self) -> int:
        return len(self.training)

    def of(self, folds: np.ndarray) -> "Plan":
        return Plan(self.training[folds], self.validation[folds], self.name)

    @property
    def unseen(self) -> np.ndarray:
        """(folds, rows): rows that the fold does not train on, and that no fold stops or is selected on."""
        return (self.training == 0) & ~self.validation.any(0)


def _need_two(structure: Structure) -> None:
    if structure.n_groups < 2:
        what = "1 sample" if len(structure.groups) == 1 else "one group, or copies of one row"
        raise DataError(f"The data has only {what}, so nothing can be held out for validation.")


def fold_plan(structure: Structure, n_folds: int, rng: np.random.Generator) -> Plan:
    _need_two(structure)
    if structure.time is not None:
        fold = structure.folds(2 * n_folds, rng)
        later = np.unique(fold)[-n_folds:][1 if fold.max() < n_folds and fold.any() else 0 :]
        training = np.array([structure.may_train(fold, own) for own in later], np.uint8)
        return Plan(training, fold == later[:, None], f"{len(later)} folds in time order")
    n_folds = min(n_folds, structure.n_groups)
    validation = structure.folds(n_folds, rng) == np.arange(n_folds)[:, None]
    return Plan((~validation).astype(np.uint8), validation, f"{n_folds} folds")


def bootstrap_counts(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How often each row is in one sample, drawn with replacement and as large as the data, a group at a time."""
    n_groups = int(groups.max()) + 1
    return np.bincount(rng.integers(n_groups, size=n_groups), minlength=n_groups)[groups]


def bootstrap_plan(
    structure: Structure, n_members: int, rng: np.random.Generator, validation: np.ndarray | None
) -> Plan:
    """Validation rows are set aside before sampling, so that out-of-bag rows have chosen nothing."""
    _need_two(structure)
    if validation is None:
        fold = structure.folds(_BOOTSTRAP_VALIDATION_FOLDS, rng)
        validation = fold == fold.max()
    training = np.zeros((n_members, len(validation)), np.uint8)
    pool = structure.take(np.flatnonzero(~validation)).groups
    training[:, ~validation] = [bootstrap_counts(pool, rng) for _ in range(n_members)]
    return Plan(training, np.tile(validation, (n_members, 1)), f"{n_members} bootstrap samples")


def whole_bootstrap_plan(structure: Structure, n_members: int, rng: np.random.Generator, stops: bool) -> Plan:
    """The book's samples, from all the rows. With `stops`, a third of the rows validate for whoever left them out."""
    _need_two(structure)
    if structure.time is not None:
        raise SettingError(
            "A bootstrap sample mixes earlier and later rows. With a time order, give cv a number of folds."
        )
    training = np.array([bootstrap_counts(structure.groups, rng) for _ in range(n_members)], np.uint8)
    validates = (structure.folds(3, rng) == 0) & stops
    return Plan(training, (training == 0) & validates, f"{n_members} bootstrap samples")


def _splitter_plan(cv: Any, X: Any, y: np.ndarray, groups: np.ndarray | None) -> Plan:
    try:
        splits = list(cv.split(X, y, groups) if hasattr(cv, "split") else cv)
        training = np.zeros((len(splits), len(y)), np.uint8)
        validation = np.zeros(training.shape, bool)
        for fold, (trained, validated) in enumerate(splits):
            np.add.at(training[fold], trained, 1)
            validation[fold, validated] = True
    except (TypeError, IndexError, ValueError) as error:
        raise SettingError(f"cv could not split the table: {error}") from error
    if not splits or (validation & (training > 0)).any() or not (training.any(1).all() and validation.any(1).all()):
        raise SettingError("Each split of cv needs training rows and validation rows, and no row may be both.")
    if groups is not None and any(
        np.isin(groups[own > 0], groups[held]).any() for own, held in zip(training, validation, strict=True)
    ):
        raise SettingError("cv puts rows of one group on both sides of a split. Use a number of folds, or GroupKFold.")
    return Plan(training, validation, f"{len(splits)} given splits")


def make_plan(
    cv: Any,
    n_members: int,
    structure: Structure,
    rng: np.random.Generator,
    n_given: int,
    split_on: tuple[Any, Any, Any],
) -> Plan:
    """The plan that `cv` asks for. The last `n_given` rows are the user's own validation set."""
    given = np.arange(len(structure.groups)) >= len(structure.groups) - n_given if n_given else None
    if isinstance(cv, str) and cv == "bootstrap":
        return bootstrap_plan(structure, n_members, rng, given)
    if isinstance(cv, str) or (isinstance(cv, Integral) and cv < 2):
        raise SettingError(f"cv must be 2 or more folds, 'bootstrap' or a scikit-learn splitter; got {cv!r}.")
    if given is not None:
        if not isinstance(cv, Integral):
            raise SettingError("Give either X_val and y_val, or a splitter as cv, not both.")
        validation = np.tile(given, (int(cv), 1))
        return Plan((~validation).astype(np.uint8), validation, f"{cv} random starts")
    return fold_plan(structure, int(cv), rng) if isinstance(cv, Integral) else _splitter_plan(cv, *split_on)
