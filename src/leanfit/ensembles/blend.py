"""The bag's answer: a weighted mean of its members' predictions, calibrated on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leanfit.data.targets import Tasks, softmax
from leanfit.ensembles.committee import Committee

_GREEDY_ROUNDS = 20
_CALIBRATION_PRIOR = 20.0


def greedy_shares(candidates: np.ndarray, loss: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Add, with replacement, whichever of `candidates` (candidates, rows, outputs) helps the mean most."""
    counts, total = np.zeros(len(candidates)), np.zeros_like(candidates[0])
    best_counts, best_loss = counts, np.inf
    for size in range(1, _GREEDY_ROUNDS + 1):
        losses = np.nan_to_num(loss((total + candidates) / np.float32(size)), nan=np.inf)
        pick = losses.argmin()
        counts = counts + (np.arange(len(counts)) == pick)
        total += candidates[pick]
        if size == 1 or losses[pick] <= best_loss:
            best_counts, best_loss = counts, losses[pick]
    return best_counts / best_counts.sum()


def leaning_to_last(shares: np.ndarray, numbers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give the linear member, last of `numbers` (candidates, rows), all that the others have not clearly won.

    Validation cannot see past the training range, where a network that merely ties goes flat and a line goes on.
    """
    gains = np.nan_to_num(weights * (np.square(numbers[-1] - labels) - np.square(shares @ numbers - labels)))
    standard_errors = gains.mean() * np.sqrt(len(gains)) / (gains.std() or 1.0)
    trust = np.clip(standard_errors - 1.5, 0, 1)
    return trust * shares + (1 - trust) * (np.arange(len(shares)) == len(shares) - 1)


def sharpened(probabilities: np.ndarray, power: float) -> np.ndarray:
    """Temperature scaling, with `power` = 1 / temperature."""
    return softmax(power * np.log(np.maximum(probabilities, 1e-30)))


def fit_power(probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray, usual: float = 1.0) -> float:
    """The power with the lowest log loss, by Newton's method. A prior holds it near `usual` when rows are few."""
    logs, weights = np.log(np.maximum(probabilities, 1e-12), dtype=np.float64), weights / weights.mean()
    right, power = logs[np.arange(len(labels)), labels.astype(np.intp)], usual
    for _ in range(6):
        guess = softmax(power * logs)
        mean = np.einsum("rc,rc->r", guess, logs)
        slope = weights @ (mean - right) + _CALIBRATION_PRIOR * (power - usual)
        curvature = weights @ (np.einsum("rc,rc,rc->r", guess, logs, logs) - mean**2) + _CALIBRATION_PRIOR
        power = float(np.clip(power - slope / curvature, power / 1.5, power * 1.5))
    return power


@dataclass(frozen=True)
class Blend:
    """`shares[i]` is (members, tasks) for `committees[i]`; over all committees, each task's shares sum to one."""

    committees: list[Committee]
    shares: list[np.ndarray]
    powers: list[float]

    def __post_init__(self) -> None:
        if [own.shape for own in self.shares] != [
            (len(own.network.scale), len(self.powers)) for own in self.committees
        ]:
            raise ValueError("The shares do not fit the members.")

    def by_sample(self, table: np.ndarray, tasks: Tasks, size: int) -> np.ndarray:
        """(samples, rows, outputs): what the settings learned from each of the plan's `size` samples."""
        each = np.zeros((size, len(table), tasks.n_outputs))
        for committee, shares in zip(self.committees, self.shares, strict=True):
            for rows, predictions in committee.each(table, tasks):
                each[:, rows] += (
                    (size * shares[:, :, None] * predictions).reshape(-1, size, *predictions.shape[1:]).sum(0)
                )
        return each if tasks.tasks[0].classes is None else sharpened(each, self.powers[0])

    def predict(self, table: np.ndarray, tasks: Tasks) -> np.ndarray:
        """(rows, outputs): probabilities, or standardised numbers."""
        mixed, sizes = np.zeros((len(table), tasks.n_outputs)), [task.size for task in tasks.tasks]
        for committee, shares in zip(self.committees, self.shares, strict=True):
            by_output = np.repeat(shares, sizes, axis=1)
            for rows, predictions in committee.each(table, tasks):
                mixed[rows] += (by_output[:, None] * predictions).sum(0)
        return calibrated(mixed, tasks, self.powers)


def calibrated(mixed: np.ndarray, tasks: Tasks, powers: list[float]) -> np.ndarray:
    for task, outputs, power in zip(tasks.tasks, tasks.slices, powers, strict=True):
        if task.classes is not None:
            own = mixed[:, outputs]
            mixed[:, outputs] = own / np.einsum("rc->r", own)[:, None] if power == 1 else sharpened(own, power)
    return mixed
