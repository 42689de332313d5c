"""Training a bag's members that are not leanfit's own: scikit-learn estimators, and users' PyTorch modules."""

import copy
import inspect
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from leanfit.ensembles.problem import Problem
from leanfit.errors import TrainingError
from leanfit.hardware import Machine
from leanfit.networks.features import Features
from leanfit.regularizers.averaging import WeightAverage
from leanfit.regularizers.recipe import Recipe
from leanfit.regularizers.stopping import EarlyStopping
from leanfit.report.progress import Report
from leanfit.training.fit import fit
from leanfit.training.job import seeded
from leanfit.training.losses import choose_loss

_MODULE_STEPS = 2000
_one_module_at_a_time = threading.Lock()  # They draw from PyTorch's one global random stream.


def is_module(model: Any) -> bool:
    """A PyTorch module, or a function from the numbers of inputs and outputs to one."""
    return isinstance(model, torch.nn.Module) or (callable(model) and not hasattr(model, "fit"))


@dataclass(frozen=True)
class Outsider:
    """The job of training one member, on the plan's sample number `sample` and the features' view `view`."""

    name: str
    model: Any
    features: Features
    view: int
    sample: int
    standardised: bool
    seed: int

    def __call__(self, problem: Problem, machine: Machine, report: Report) -> Any:
        rows = np.repeat(np.arange(len(problem.table)), problem.plan.training[self.sample] * problem.labelled)
        try:
            return (self._module if is_module(self.model) else self._estimator)(problem, rows)
        except Exception as error:  # It is the user's code, so anything can be raised.
            raise TrainingError(
                f"Member {self.sample} ({self.name}) failed on its {len(rows):,} rows of {self.features.width:,} "
                f"encoded inputs. {type(error).__name__}: {error}"
            ) from error

    def _data(self, problem: Problem, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        task, labels = problem.tasks.tasks[0], problem.labels[rows, 0]
        y = (
            labels.astype(np.int64)
            if task.classes is not None
            else labels
            if self.standardised
            else task.mean + task.spread * labels
        )
        return self.features.view(problem.table, rows, self.view), y, problem.weights[rows]

    def _estimator(self, problem: Problem, rows: np.ndarray) -> Any:
        x, y, weights = self._data(problem, rows)
        if y.dtype.kind == "i" and np.ptp(y) == 0:  # Most classifiers refuse a sample of one class.
            return DummyClassifier().fit(x, y)
        model = clone(self.model)
        model.set_params(**{name: self.seed for name in model.get_params() if name.endswith("random_state")})
        if np.ptp(weights) == 0:
            return model.fit(x, y)
        if "sample_weight" not in inspect.signature(model.fit).parameters:
            raise TypeError("its fit takes no sample_weight, and the rows have weights")
        return model.fit(x, y, sample_weight=weights)

    def _module(self, problem: Problem, rows: np.ndarray) -> torch.nn.Module:
        data = self._data(problem, rows)
        checked = self._data(problem, np.flatnonzero(problem.plan.validation[self.sample] & problem.labelled))
        row_loss = choose_loss(None, tuple(map(torch.from_numpy, data[:2])))
        with _one_module_at_a_time, seeded(self.seed):
            is_made = isinstance(self.model, torch.nn.Module)
            module = copy.deepcopy(self.model) if is_made else self.model(self.features.width, problem.tasks.n_outputs)
            for layer in module.modules():
                getattr(layer, "reset_parameters", lambda: None)()
            with torch.no_grad():
                module.eval()(torch.from_numpy(data[0][:2]))  # A lazy layer learns its size here.
            stops = len(checked[0]) > 0
            fit(
                module, data, checked if stops else None,
                recipe=Recipe(WeightAverage(0.98), *[EarlyStopping(20)] * stops),
                loss=lambda own, batch: batch[2] * row_loss(own, batch[:2]), lr=3e-3, seed=self.seed, verbose=False,
                epochs=int(np.clip(_MODULE_STEPS * 128 // len(rows), 10, 300)),
            )  # fmt: skip
        return module
