"""What stopping, selecting and blending minimise, and the scores that are reported."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leanfit.data.targets import Task, Tasks
from leanfit.errors import SettingError

CLASS_METRICS = ("log_loss", "accuracy", "auc", "brier")
NUMBER_METRICS = ("rmse", "mae", "r2")
_SMALLEST_PROBABILITY = 1e-15


def row_losses(task: Task, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Log loss or squared error for each row. `predictions` is (..., rows, outputs) and no label is missing."""
    if task.classes is None:
        return np.square(predictions[..., 0] - labels)
    chosen = predictions[..., np.arange(len(labels)), labels.astype(np.intp)] * (labels >= 0)
    return -np.log(np.maximum(chosen, _SMALLEST_PROBABILITY))


def mean_row_losses(tasks: Tasks, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(..., rows): log loss or squared error in the target's units; for several tasks, their standardised mean."""
    total = np.zeros(predictions.shape[:-1])
    for task, outputs, own in zip(tasks.main, tasks.slices, labels.T, strict=False):
        total += row_losses(task, predictions[..., outputs], np.nan_to_num(own)) * ~np.isnan(own)
    return total * tasks.main[0].spread ** 2 if len(tasks.main) == 1 else total / len(tasks.main)


def area_under_curve(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> float:
    """The weighted ROC AUC. It is called at every check, where scikit-learn's input checks would cost more."""
    _, rank = np.unique(scores, return_inverse=True)
    hits, misses = np.bincount(rank, weights * positive), np.bincount(rank, weights * ~positive)
    pairs = hits.sum() * misses.sum()
    return float(hits @ (misses.cumsum() - misses / 2) / pairs) if pairs else np.nan


def mean_auc(probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """One class against the rest, averaged over the classes that occur."""
    classes = [1] if probabilities.shape[1] == 2 else np.unique(labels[labels >= 0]).astype(int)
    return float(np.mean([area_under_curve(probabilities[:, c], labels == c, weights) for c in classes] or np.nan))


def _task_loss(task: Task, metric: str, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if metric == "mae" and task.classes is None:
        return np.abs(predictions[..., 0] - labels) @ weights
    if metric == "brier" and task.classes is not None:
        return np.square(predictions - (labels[:, None] == np.arange(task.size))).sum(-1) @ weights
    smooth = row_losses(task, predictions, labels) @ weights
    if metric not in ("accuracy", "auc") or task.classes is None:
        return smooth
    if metric == "accuracy":
        coarse = (predictions.argmax(-1) != labels) @ weights
    else:
        each = [mean_auc(own, labels, weights) for own in predictions.reshape(-1, *predictions.shape[-2:])]
        coarse = 1 - np.nan_to_num(np.reshape(each, smooth.shape))
    return coarse + 0.01 * smooth  # These two move in jumps, so the log loss settles near ties.


@dataclass(frozen=True)
class Objective:
    """A metric as a loss, averaged over the main tasks. For a task of the other kind it is the usual loss."""

    tasks: Tasks
    metric: str | None = None

    def __post_init__(self) -> None:
        allowed = {m for task in self.tasks.main for m in (NUMBER_METRICS if task.classes is None else CLASS_METRICS)}
        if self.metric is not None and self.metric not in allowed:
            raise SettingError(
                f"metric must be one of {', '.join(sorted(allowed))} for this target; got {self.metric!r}."
            )

    def of_task(self, position: int) -> "Objective":
        task = self.tasks.tasks[position]
        fits = self.metric in (NUMBER_METRICS if task.classes is None else CLASS_METRICS)
        return Objective(Tasks([task]), self.metric if fits else None)

    def on(self, labels: np.ndarray, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A function from predictions (..., rows, outputs) on these rows to their losses (...)."""
        parts = []
        for task, outputs, own in zip(self.tasks.main, self.tasks.slices, labels.T, strict=False):
            known = ~np.isnan(own) & (weights > 0)
            if known.any():
                rows = slice(None) if known.all() else np.flatnonzero(known)
                parts.append((task, outputs, rows, own[rows], weights[rows] / weights[rows].sum(dtype=np.float64)))

        def loss(predictions: np.ndarray) -> np.ndarray:
            total = np.zeros(predictions.shape[:-2])
            with np.errstate(all="ignore"):  # A diverged member gives NaN, which never counts as best.
                for task, outputs, rows, own, shares in parts:
                    total += _task_loss(task, self.metric or "", predictions[..., rows, outputs], own, shares)
            return total / max(len(parts), 1)

        return loss


def class_scores(
    task: Task,
    probabilities: np.ndarray,
    predicted: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    positive: int | None,
) -> dict[str, float]:
    """Precision and recall are the positive class's, or with more classes the mean over those that occur."""
    shares = weights / weights.sum()

    def share(of: np.ndarray, among: np.ndarray) -> float:
        return float(shares[of & among].sum() / max(shares[among].sum(), 1e-300))

    classes = np.unique(labels[labels >= 0]) if positive is None else [positive]
    return {
        "log_loss": float(row_losses(task, probabilities, labels) @ shares),
        "accuracy": float((predicted == labels) @ shares),
        "auc": mean_auc(probabilities, labels, shares),
        "precision": float(np.mean([share(labels == c, predicted == c) for c in classes] or np.nan)),
        "recall": float(np.mean([share(predicted == c, labels == c) for c in classes] or np.nan)),
    }


def number_scores(predicted: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    shares = weights / weights.sum()
    error, variance = np.square(predicted - truth) @ shares, np.square(truth - truth @ shares) @ shares
    mae = np.abs(predicted - truth) @ shares
    return {"rmse": float(np.sqrt(error)), "mae": float(mae), "r2": float(1 - error / variance) if variance else np.nan}
