"""What the estimators of leanfit's own networks share: their strengths, and the search for them."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from leanfit.data.splits import Structure
from leanfit.data.targets import Tasks
from leanfit.ensembles.efforts import FOLDS, Options, few_folds
from leanfit.ensembles.plans import Plan, fold_plan
from leanfit.ensembles.problem import Problem
from leanfit.ensembles.search import Found, search
from leanfit.ensembles.table_ablation import Variants, train_variants
from leanfit.errors import SettingError, check_count
from leanfit.estimators.base import TableEstimator
from leanfit.estimators.rows import Rows
from leanfit.estimators.scoring import column_pulls
from leanfit.hardware import Machine, serial_blas
from leanfit.networks.features import sample_rows
from leanfit.regularizers.strengths import Range
from leanfit.report.progress import Report

Searched = float | Range | Literal["auto"] | None
_STRENGTHS = (
    *("dropout", "input_dropout", "weight_decay", "l1", "l2", "sparsity", "weight_average", "learning_rate"),
    *("noise", "mixup", "swap", "auxiliary_weight", "unlabeled_weight"),
)
_BELOW = {"dropout": 1, "input_dropout": 1, "weight_average": 1, "sparsity": 1, "swap": 1}
# Off unless asked for, and then searched here.
_EXTRA_RANGES = {
    "l2": Range(1e-6, 1e-2),
    "noise": Range(0.01, 0.3),
    "mixup": Range(0.03, 0.6),
    "swap": Range(0.02, 0.25),
}
_LEDGER_ROWS = 12_000


@dataclass(repr=False, eq=False, kw_only=True)
class NetworkEstimator(TableEstimator):
    """A strength is "auto" to search it, a `Range` to search there, a number to fix it, or 0 to turn it off.

    Args:
        effort: "fast", "default" or "thorough".
        dropout: The drop probability of hidden units.
        input_dropout: The drop probability of inputs. By default only the autoencoder's networks have any.
        weight_decay: Decoupled decay of the matrices.
        l1: The L1 penalty on the inputs' learned scale, which removes inputs.
        l2: The L2 penalty on the matrices.
        sparsity: The share of each network's weights to prune. Prediction skips them.
        noise: The standard deviation of noise on the inputs.
        mixup: Mixup's α.
        swap: The probability that a value is swapped for another row's.
        auxiliary_weight: The weight of the auxiliary targets' mean loss, beside 1 for the others'.
        unlabeled_weight: With `X_unlabeled`, the weight of the denoising autoencoder's loss.
        weight_average: The decay of the weights' moving average.
        early_stopping: Whether to stop at, and keep, the best step.
        patience: How many of the 16 checks may pass without a gain.
        linear_member: Whether the bag may use a penalised linear model beside the networks.
        learning_rate: Muon's rate. Adam's is a fixed share of it.
        hidden: The hidden layers' widths. By default they follow `effort`.
        n_steps: By default it grows with the root of the number of rows.
        batch_size: Rows a step, before each fold leaves out its validation rows.

    Attributes:
        search_: A record for each setting tried, and for the linear member: its strengths and its share.
    """

    effort: Literal["fast", "default", "thorough"] = "default"
    dropout: Searched = "auto"
    input_dropout: Searched = "auto"
    weight_decay: Searched = "auto"
    l1: Searched = "auto"
    l2: Searched = 0.0
    sparsity: float | None = 0.0
    noise: Searched = 0.0
    mixup: Searched = 0.0
    swap: Searched = 0.0
    auxiliary_weight: Searched = "auto"
    unlabeled_weight: Searched = "auto"
    weight_average: Searched = "auto"
    early_stopping: bool = True
    patience: int = 4
    linear_member: bool = True
    learning_rate: Searched = "auto"
    hidden: Sequence[int] | None = None
    n_steps: int | None = None
    batch_size: int | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _strength(self, name: str) -> float | Range | None:
        value, below = getattr(self, name), _BELOW.get(name, math.inf)
        if isinstance(value, str) and value == "auto" and name != "sparsity":
            return _EXTRA_RANGES.get(name)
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
        for name in ("patience", "n_steps", "batch_size"):
            if getattr(self, name) is not None or name == "patience":
                check_count(name, getattr(self, name))
        if self.hidden is not None and (not isinstance(self.hidden, list | tuple) or not self.hidden):
            raise SettingError(f"hidden must be the layers' widths, such as (128, 128); got {self.hidden!r}.")
        for width in self.hidden or ():
            check_count("Each width of hidden", width)
        fixed = {name: value for name in _STRENGTHS if (value := self._strength(name)) is not None}
        stopping = {"early_stopping": bool(self.early_stopping), "patience": self.patience}
        return Options(self.effort, {**fixed, **stopping}, self.hidden, self.n_steps, self.batch_size)

    @property
    def _cv(self) -> Any:
        return FOLDS.get(self.effort, 5) if self.cv is None else self.cv

    def _plan(self, structure: Structure, tasks: Tasks, rng: np.random.Generator, n_given: int, split_on: Any) -> Plan:
        n_trained, n_folds = few_folds(len(structure.groups), self.effort)
        if self.cv is not None or n_given or n_trained == n_folds or structure.n_groups < 100 * n_folds:
            return super()._plan(structure, tasks, rng, n_given, split_on)
        plan = fold_plan(structure, n_folds, rng)
        return replace(plan.of(np.arange(plan.n_folds)[-n_trained:]), name=f"{n_trained} of {plan.name}")

    def check(self, rows: Rows) -> Tasks:
        self._options()
        return super().check(rows)

    def train_on(self, problem: Problem, machine: Machine, seed: int, report: Report) -> Found:
        found = search(problem, self._options(), machine, seed, self.linear_member, report)
        if n_diverged := sum(trial.diverged for trial in found.trials):
            message = f"Training diverged in {n_diverged} of {len(found.trials)} settings, which were stopped there."
            warnings.warn(message, stacklevel=4)
        return found

    def _record(self, found: Found) -> None:
        self.search_: list[dict[str, Any]] = [
            {"member": "network", "share": trial.share, "hidden": tuple(self.hidden or trial.shape.hidden)}
            | {"columns": trial.shape.columns, "kept_step": trial.kept_step, "diverged": trial.diverged}
            | asdict(trial.setting)
            for trial in found.trials
        ]
        if found.linear is not None:
            share = round(1 - sum(trial.share for trial in found.trials), 9)
            self.search_.append({"member": "linear", "share": share} | found.linear_strengths[0])

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the weight on the inputs. It ranks columns at no cost; the report shuffles them."""
        return column_pulls(self.fitted_model())

    def describe_bag(self) -> list[dict[str, Any]]:
        return self.search_

    def variants(self, found: Found, trained_on: Rows, unseen: Rows, seed: int, report: Report) -> Variants:
        tasks = self.model_.tasks
        leader = max(found.trials, key=lambda trial: (trial.share, -np.nan_to_num(trial.validation_loss, nan=np.inf)))
        sample = trained_on.take(sample_rows(np.arange(len(trained_on)), _LEDGER_ROWS))
        with serial_blas():
            encoder, problem = self.make_problem(sample, tasks, np.random.default_rng(seed))
            table = problem.statistics.appended(encoder.transform(unseen.X))
            labels = unseen.labels(tasks)
            variants = train_variants(problem, self._options(), leader, self._machine(), seed, table, labels, report)
        sampled = f"The ledger worked on a sample of {len(sample):,} rows. " * (len(sample) < len(trained_on))
        return replace(variants, method=sampled + variants.method)
