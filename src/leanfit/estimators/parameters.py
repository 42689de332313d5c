"""The parameters that every table estimator has."""

from collections.abc import Collection
from dataclasses import dataclass
from numbers import Real
from time import monotonic
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from leanfit.errors import SettingError
from leanfit.hardware import Machine, choose_device, use_bf16


def listed(names: Collection[Any] | None) -> list[Any]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


@dataclass(repr=False, eq=False, kw_only=True)
class TableParameters(BaseEstimator):
    """How rows are split and columns are read, and where training runs.

    Args:
        metric: What stopping and blending aim at: "log_loss", "accuracy", "auc" or "brier" for classes;
            "rmse", "r2" or "mae" for numbers. By default log loss or RMSE.
        cv: A number of folds, "bootstrap", or any scikit-learn splitter. Each setting trains once on each.
            By default 5 folds, or 10 if thorough; from 60,000 rows, a few folds that each hold out less.
        n_members: The number of samples with `cv="bootstrap"`.
        auxiliary: Columns of X or y that are known in training only. They are learned to help the targets.
        categorical: Names or positions of columns of numbers that are codes.
        time_limit: Seconds. Training that would take longer goes through its schedule faster.
        device: "auto" trains on a CUDA GPU where there is one; "cpu" and "cuda" insist.
        precision: "auto" trains in bf16 where the hardware has it; "float32" never does.
        random_state: The same seed gives the same model on the same kind of CPU, on any number of cores.
        verbose: Show a progress bar.
    """

    metric: str | None = None
    cv: Any = None
    n_members: int = 12
    auxiliary: Collection[str] | None = None
    categorical: Collection[str | int] | None = None
    time_limit: float | None = None
    device: str = "auto"
    precision: Literal["auto", "float32"] = "auto"
    random_state: Any = None
    verbose: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    @property
    def _cv(self) -> Any:
        return 5 if self.cv is None else self.cv

    def _machine(self) -> Machine:
        if self.time_limit is not None and not (isinstance(self.time_limit, Real) and self.time_limit > 0):
            raise SettingError(f"time_limit must be a number of seconds above 0; got {self.time_limit!r}.")
        device = choose_device(self.device)
        deadline = None if self.time_limit is None else monotonic() + 0.9 * self.time_limit
        return Machine(device, use_bf16(self.precision, device), deadline)

    def draw_seed(self) -> int:
        """With no `random_state`, a fresh seed that leaves NumPy's global stream alone."""
        source = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        return int(source.randint(2**31))
