"""The table estimators' parameters, and their checks."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from sklearn.base import BaseEstimator

from leanfit.ensembles.efforts import FOLDS, Options
from leanfit.ensembles.family import Machine
from leanfit.errors import SettingError, check_count
from leanfit.hardware import choose_device, use_bf16
from leanfit.regularizers.strengths import Range

Searched = float | Range | Literal["auto"] | None
_BELOW = {"dropout": 1, "input_dropout": 1, "weight_average": 1, "sparsity": 1}


@dataclass(repr=False, eq=False, kw_only=True)
class TableParameters(BaseEstimator):
    """A strength is "auto" to search it, a `Range` to search there, a number to fix it, or 0 to turn it off.

    Args:
        effort: "fast", "default" or "thorough".
        metric: What stopping and blending aim at: "log_loss", "accuracy", "auc" or "brier" for classes;
            "rmse", "r2" or "mae" for numbers. By default log loss or RMSE.
        cv: A number of folds, "bootstrap", or any scikit-learn splitter. Each setting trains once on each.
            By default 5 folds, or 10 if thorough.
        n_members: The number of samples with `cv="bootstrap"`.
        dropout: The drop probability of hidden units.
        input_dropout: The drop probability of inputs.
        weight_decay: Decoupled decay of the matrices.
        l1: The L1 penalty on the inputs' learned scale, which removes inputs.
        l2: The L2 penalty on the matrices.
        sparsity: The share of each network's weights to prune. Prediction skips them.
        weight_average: The decay of the weights' moving average.
        early_stopping: Whether to stop at, and keep, the best step.
        patience: How many of the 16 checks may pass without a gain.
        linear_member: Whether the bag may use a penalised linear model beside the networks.
        learning_rate: Muon's rate. Adam's is a fixed share of it.
        hidden: The hidden layers' widths. By default they follow `effort`.
        n_steps: By default it grows with the root of the number of rows.
        batch_size: Rows a step, before each fold leaves out its validation rows.
        categorical: Names or positions of columns of numbers that are codes.
        time_limit: Seconds. Training that would take longer goes through its schedule faster.
        device: "cpu" or "cuda".
        precision: "auto" trains in bf16 where the hardware has it; "float32" never does.
        random_state: The same seed gives the same model on the same kind of CPU, on any number of cores.
        verbose: Show a progress bar.
    """

    effort: Literal["fast", "default", "thorough"] = "default"
    metric: str | None = None
    cv: Any = None
    n_members: int = 12
    dropout: Searched = "auto"
    input_dropout: Searched = "auto"
    weight_decay: Searched = "auto"
    l1: Searched = "auto"
    l2: Searched = 0.0
    sparsity: float | None = 0.0
    weight_average: Searched = "auto"
    early_stopping: bool = True
    patience: int = 4
    linear_member: bool = True
    learning_rate: Searched = "auto"
    hidden: Sequence[int] | None = None
    n_steps: int | None = None
    batch_size: int | None = None
    categorical: Collection[str | int] | None = None
    time_limit: float | None = None
    device: str = "cpu"
    precision: Literal["auto", "float32"] = "auto"
    random_state: Any = None
    verbose: bool = False

    def _strength(self, name: str) -> float | Range | None:
        value, below = getattr(self, name), _BELOW.get(name, math.inf)
        if isinstance(value, str) and value == "auto" and name != "sparsity":
            return Range(1e-6, 1e-2) if name == "l2" else None
        value = 0.0 if value is None or value is False else value
        highest = value.high if isinstance(value, Range) else value
        if (
            value is True
            or not isinstance(highest, Real)
            or not 0 <= float(highest) < below
            or (name == "learning_rate" and not highest)
        ):
            forms = "" if name == "sparsity" else "'auto', a leanfit.Range or "
            limit = "" if below == math.inf else f" to below {below}"
            raise SettingError(f"{name} must be {forms}a number from 0{limit}; got {value!r}.")
        return value if isinstance(value, Range) else float(highest)

    def _options(self) -> Options:
        for name in ("n_members", "patience", "n_steps", "batch_size"):
            if getattr(self, name) is not None or name in ("n_members", "patience"):
                check_count(name, getattr(self, name))
        if self.hidden is not None and (not isinstance(self.hidden, list | tuple) or not self.hidden):
            raise SettingError(f"hidden must be the layers' widths, such as (128, 128); got {self.hidden!r}.")
        for width in self.hidden or ():
            check_count("Each width of hidden", width)
        names = ("dropout", "input_dropout", "weight_decay", "l1", "l2", "sparsity", "weight_average", "learning_rate")
        fixed = {name: value for name in names if (value := self._strength(name)) is not None}
        stopping = {"early_stopping": bool(self.early_stopping), "patience": self.patience}
        return Options(self.effort, {**fixed, **stopping}, self.hidden, self.n_steps, self.batch_size)

    @property
    def _cv(self) -> Any:
        return FOLDS.get(self.effort, 5) if self.cv is None else self.cv

    def _machine(self) -> Machine:
        if self.time_limit is not None and not (isinstance(self.time_limit, Real) and self.time_limit > 0):
            raise SettingError(f"time_limit must be a number of seconds above 0; got {self.time_limit!r}.")
        device = choose_device(self.device)
        deadline = None if self.time_limit is None else time.monotonic() + 0.9 * self.time_limit
        return Machine(device, use_bf16(self.precision, device), deadline)
