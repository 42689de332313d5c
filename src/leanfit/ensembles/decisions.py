"""From predictions to answers: a two-class threshold, and a number's interval. Both come from held-out rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from leanfit.errors import SettingError

_AIMS = ("recall", "precision")
_ROWS_A_BAND, _MOST_BANDS, _MOST_ERRORS = 150, 10, 2000


def parse_threshold(threshold: Any) -> tuple[str, float]:
    """("at", 0.3) for a number; ("recall", 0.8) for "recall=0.8" or {"recall": 0.8}; ("f1", 1) for "f1"."""
    aim, value = "at", threshold
    if isinstance(threshold, Mapping) and len(threshold) == 1:
        ((aim, value),) = threshold.items()
    elif isinstance(threshold, str):
        if threshold.strip().lower() == "f1":
            return "f1", 1.0
        name, _, number = threshold.rpartition("=")
        aim = name.strip().lower() or "at"
        value = float(number) if number.strip().replace(".", "", 1).isdecimal() else None
    if aim not in ("at", *_AIMS) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise SettingError(f"threshold must be from 0 to 1, 'recall=0.8', 'precision=0.9' or 'f1'; got {threshold!r}.")
    return aim, float(value)


def choose_threshold(
    aim: str, value: float, scores: np.ndarray, positive: np.ndarray, weights: np.ndarray
) -> tuple[float, str | None]:
    """The lowest probability that counts as positive, and a warning if no threshold meets the aim."""
    if aim == "at":
        return value, None
    if not weights @ positive:
        return (0.5, f"No validation row is positive, so the threshold stays at 0.5 and not at {aim}={value:g}.")
    cuts, rank = np.unique(-scores, return_inverse=True)
    hits, flagged = np.bincount(rank, weights * positive).cumsum(), np.bincount(rank, weights).cumsum()
    recall, precision = hits / hits[-1], hits / flagged
    if aim == "f1":
        return float(-cuts[np.argmax(hits / (flagged + hits[-1]))]), None
    if aim == "recall":
        return float(-cuts[np.argmax(recall >= value)]), None
    if (precision >= value).any():
        return float(-cuts[np.flatnonzero(precision >= value)[-1]]), None
    warning = f"No threshold reaches precision {value:g} on the validation rows. Took the best, {precision.max():.2f}."
    return float(-cuts[np.flatnonzero(precision == precision.max())[-1]]), warning


@dataclass(frozen=True)
class Decision:
    """Class number `positive` is the answer where its probability is `threshold` or more."""

    positive: int
    threshold: float

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        if self.threshold == 0.5:  # So that a tie goes as argmax has it.
            return probabilities.argmax(1)
        return np.where(probabilities[:, self.positive] >= self.threshold, self.positive, 1 - self.positive)


@dataclass(frozen=True)
class Errors:
    """Held-out errors, each over the typical error at its level of prediction: a split-conformal interval."""

    levels: np.ndarray
    typical: np.ndarray
    ratios: np.ndarray

    @classmethod
    def fit(cls, predicted: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Self:
        errors = np.abs(truth - predicted)
        bands = np.array_split(np.argsort(predicted), np.clip(len(errors) // _ROWS_A_BAND, 1, _MOST_BANDS))
        levels = np.array([np.median(predicted[band]) for band in bands], np.float64)
        typical = np.array([errors[band].mean() for band in bands]) + 0.05 * errors.mean() + 1e-30
        ratios, n = errors / np.interp(predicted, levels, typical), min(len(errors), _MOST_ERRORS)
        return cls(
            levels, typical, np.quantile(ratios, (np.arange(n) + 0.5) / n, weights=weights, method="inverted_cdf")
        )

    def half_width(self, predicted: np.ndarray, coverage: float) -> np.ndarray:
        if not 0 < coverage < 1:
            raise SettingError(f"coverage must be between 0 and 1, such as 0.9; got {coverage!r}.")
        rank = int(np.ceil(coverage * (len(self.ratios) + 1)))
        # With too few rows to vouch for that coverage, only an unbounded interval is true.
        return np.interp(predicted, self.levels, self.typical) * (
            self.ratios[rank - 1] if rank <= len(self.ratios) else np.inf
        )
