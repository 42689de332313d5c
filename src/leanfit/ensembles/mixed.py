"""A bag of unlike models, and how their answers become one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

from leanfit.data.targets import Task, Tasks, softmax
from leanfit.ensembles.blend import Blend, calibrated
from leanfit.ensembles.pictures.blend import ConvBlend
from leanfit.networks.features import Features
from leanfit.storage.estimators import Foreign

_CHUNK_CELLS = 4_000_000
_MARGIN_SCALE = 2.0  # A margin of 1, where an SVM's support vectors lie, then reads as 88%.


@runtime_checkable
class Members(Protocol):
    """Copies of one model, each trained on its own sample."""

    def predict(self, table: np.ndarray, tasks: Tasks) -> np.ndarray:
        """(copies, rows, outputs): probabilities, or standardised numbers."""


@dataclass(frozen=True)
class Networks:
    """A leanfit estimator's blend. A copy is what the blend's settings learned from one sample."""

    blend: Blend | ConvBlend
    size: int

    def predict(self, table: np.ndarray, tasks: Tasks) -> np.ndarray:
        return self.blend.by_sample(table, tasks, self.size)


def _answers(model: Any, x: np.ndarray, task: Task) -> np.ndarray:
    if isinstance(model, torch.nn.Module):
        with torch.no_grad():
            outputs = model(torch.from_numpy(x)).reshape(len(x), -1).double().numpy()
        if task.classes is None:
            return outputs
        return softmax(outputs if outputs.shape[1] > 1 else np.c_[0 * outputs, outputs])
    if task.classes is None:
        return np.reshape(model.predict(x), (-1, 1))
    # Its sample may have lacked a class, so its columns are placed by the classes that it knows.
    known, answers = np.asarray(model.classes_, int), np.zeros((len(x), task.size))
    if hasattr(model, "predict_proba"):
        answers[:, known] = model.predict_proba(x)
    elif hasattr(model, "decision_function") and getattr(model, "decision_function_shape", "ovr") == "ovr":
        margins = _MARGIN_SCALE * np.asarray(model.decision_function(x), np.float64)
        answers[:, known] = softmax(margins if margins.ndim == 2 else np.c_[0 * margins, margins])
    else:
        answers[np.arange(len(x)), np.ravel(model.predict(x)).astype(int)] = 1
    return answers


@dataclass(frozen=True)
class Others:
    """scikit-learn estimators or PyTorch modules. `standardised` says in which units they learned a number."""

    features: Features
    models: Foreign
    standardised: bool

    def predict(self, table: np.ndarray, tasks: Tasks) -> np.ndarray:
        x, task = self.features(table, np.arange(len(table))), tasks.tasks[0]
        each = np.stack([_answers(model, x[i % len(x)], task) for i, model in enumerate(self.models.objects)])
        return each if task.classes is not None or self.standardised else (each - task.mean) / task.spread


@dataclass(frozen=True)
class Selector:
    """Predicts each member's loss on an input, and picks the member with the least."""

    features: Features
    forest: Foreign

    @staticmethod
    def inputs(x: np.ndarray, members: np.ndarray, model_of: np.ndarray) -> np.ndarray:
        """Copies of one model differ little, so the forest can pool them, or tell them apart by number."""
        return np.c_[x, model_of[members, None] == np.arange(model_of.max() + 1), members].astype(np.float32)

    def picks(self, table: np.ndarray, model_of: np.ndarray) -> np.ndarray:
        x, forest = self.features.view(table, np.arange(len(table)), 0), self.forest.objects[0]
        losses = [forest.predict(self.inputs(x, np.full(len(x), member), model_of)) for member in range(len(model_of))]
        return np.argmin(losses, axis=0)


def combined(each: np.ndarray, weights: np.ndarray, task: Task, vote: bool) -> np.ndarray:
    """`each` is (members, rows, outputs), and `weights` (members, rows or 1). A vote on numbers is their median."""
    if vote and task.classes is None:
        return np.nanmedian(np.where(weights[..., None] > 0, each, np.nan), axis=0)
    if vote:
        each = each.argmax(-1)[..., None] == np.arange(task.size)
    return (each * weights[..., None]).sum(0) / weights.sum(0)[:, None]


@dataclass(frozen=True)
class MixedBag:
    """`model_of` gives each member's position in `models`. One model's members come in their own order."""

    models: list[Members]
    model_of: np.ndarray
    weights: np.ndarray
    vote: bool = False
    power: float = 1.0
    selector: Selector | None = None

    def each(self, table: np.ndarray, tasks: Tasks) -> Iterator[tuple[slice, np.ndarray]]:
        """Every member's predictions, (members, rows, outputs), for one stretch of the rows after another."""
        size = max(_CHUNK_CELLS // (len(self.weights) * tasks.n_outputs + 4 * table.shape[1]), 256)
        for first in range(0, len(table), size):
            own = table[first : first + size]
            each = np.empty((len(self.weights), len(own), tasks.n_outputs))
            for number, members in enumerate(self.models):
                each[self.model_of == number] = members.predict(own, tasks)
            yield slice(first, first + size), each

    def row_weights(self, table: np.ndarray) -> np.ndarray:
        if self.selector is None:
            return self.weights[:, None]
        return (np.arange(len(self.weights))[:, None] == self.selector.picks(table, self.model_of)).astype(float)

    def answer(self, each: np.ndarray, weights: np.ndarray, tasks: Tasks) -> np.ndarray:
        return calibrated(combined(each, weights, tasks.tasks[0], self.vote), tasks, [self.power])

    def predict(self, table: np.ndarray, tasks: Tasks) -> np.ndarray:
        return np.concatenate(
            [self.answer(each, self.row_weights(table[rows]), tasks) for rows, each in self.each(table, tasks)]
        )

    def disagreement(self, table: np.ndarray, tasks: Tasks) -> np.ndarray:
        """The standard deviation of the members' numbers, or their mean total variation from their mean."""
        task, shares, found = tasks.tasks[0], self.weights / self.weights.sum(), []
        for _, each in self.each(table, tasks):
            apart = each - np.tensordot(shares, each, 1)
            found.append(
                task.spread * np.sqrt(shares @ apart[..., 0] ** 2)
                if task.classes is None
                else shares @ np.abs(apart).sum(-1) / 2
            )
        return np.concatenate(found)
