"""Predictions boiled down to summaries whose size does not grow with the rows or the classes."""

from dataclasses import dataclass

import numpy as np

from leanfit.report.content import ClassPredictions, NumberPredictions


@dataclass(frozen=True)
class Confusion:
    """Counts by true class (axis 0) and predicted class. The last entry pools `n_pooled` rare classes."""

    labels: list[str]
    counts: np.ndarray
    n_pooled: int


@dataclass(frozen=True)
class PrecisionRecall:
    recall: np.ndarray
    precision: np.ndarray
    average_precision: float


def commonest_classes(predictions: ClassPredictions, limit: int) -> np.ndarray:
    """The indices of the `limit` classes with the most rows, in the order of `classes`."""
    sizes = np.bincount(predictions.truth, minlength=len(predictions.classes))
    return np.sort(np.argsort(-sizes, kind="stable")[:limit])


def confusion(predictions: ClassPredictions, limit: int = 10) -> Confusion:
    n_classes = len(predictions.classes)
    shown = commonest_classes(predictions, limit if n_classes > limit + 1 else n_classes)
    labels = [predictions.classes[index] for index in shown]
    if n_pooled := n_classes - len(shown):
        labels.append(f"{n_pooled:,} others")
    slot = np.full(n_classes, len(shown))
    slot[shown] = np.arange(len(shown))
    size = len(labels)
    counts = np.bincount(slot[predictions.truth] * size + slot[predictions.predicted], minlength=size**2)
    return Confusion(labels, counts.reshape(size, size), n_pooled)


def commonest_mistakes(predictions: ClassPredictions, limit: int = 6) -> list[tuple[str, str, int]]:
    """(true class, predicted class, rows), most rows first."""
    classes, wrong = predictions.classes, predictions.truth != predictions.predicted
    codes = predictions.truth[wrong].astype(np.int64) * len(classes) + predictions.predicted[wrong]
    pairs, counts = np.unique(codes, return_counts=True)
    return [
        (classes[pairs[index] // len(classes)], classes[pairs[index] % len(classes)], int(counts[index]))
        for index in np.argsort(-counts, kind="stable")[:limit]
    ]


def precision_recall(is_positive: np.ndarray, probability: np.ndarray, limit: int = 200) -> PrecisionRecall:
    """The curve over every threshold, thinned to `limit` points. At least one row must be positive."""
    order = np.argsort(-probability)
    # A threshold cannot separate tied rows, so only the last of each run is a point.
    ends = np.flatnonzero(np.diff(probability[order], append=-np.inf))
    hits = np.cumsum(is_positive[order])[ends]
    recall, precision = hits / hits[-1], hits / (ends + 1)
    kept = np.unique(np.searchsorted(recall, np.linspace(0, 1, limit)))
    return PrecisionRecall(recall[kept], precision[kept], float(np.diff(recall, prepend=0) @ precision))


def calibration(happened: np.ndarray, probability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean probability and the observed share in up to ten bins of about equally many rows."""
    n_bins = np.clip(len(probability) // 20, 2, 10)
    bins = np.searchsorted(np.quantile(probability, np.arange(1, n_bins) / n_bins), probability)
    sizes = np.bincount(bins)
    filled = sizes > 0
    stated, observed = (np.bincount(bins, each)[filled] / sizes[filled] for each in (probability, happened))
    return stated, observed


def wildest_rows(predictions: NumberPredictions, limit: int = 8) -> np.ndarray:
    """The rows with the largest errors, worst first. A prediction of NaN is worst of all."""
    return np.argsort(np.abs(predictions.truth.astype(float) - predictions.predicted))[::-1][:limit]
