"""`BagClassifier` and `BagRegressor`: bags of unlike models."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin

from leanfit.data.splits import Structure
from leanfit.data.targets import Tasks
from leanfit.ensembles.combiners import COMBINERS, Evidence, cross_fitted, fit_combiner
from leanfit.ensembles.jobs import run_jobs
from leanfit.ensembles.metrics import mean_row_losses
from leanfit.ensembles.mixed import Members, MixedBag, Networks, Others
from leanfit.ensembles.outsiders import Outsider, is_module
from leanfit.ensembles.plans import Plan, whole_bootstrap_plan
from leanfit.ensembles.problem import Problem
from leanfit.ensembles.search import Found, fit_only_linear
from leanfit.ensembles.table_ablation import Variants
from leanfit.errors import DataError, LeanfitError, SettingError, TrainingError
from leanfit.estimators.base import TableEstimator
from leanfit.estimators.classifier import Classifies
from leanfit.estimators.named_members import named_member
from leanfit.estimators.regressor import Regresses
from leanfit.estimators.rows import Rows
from leanfit.estimators.scoring import plain_score
from leanfit.hardware import cores
from leanfit.report.progress import Report
from leanfit.storage.estimators import Foreign


@dataclass(repr=False, eq=False)
class BagEstimator(TableEstimator):
    """Members see the encoded table: numbers standardised, gaps filled and flagged, categories one-hot.

    Args:
        members: One model or a list. A model is a scikit-learn estimator, a leanfit estimator, a PyTorch module, a
            function from the numbers of inputs and outputs to a module, or one of the names "net", "linear",
            "svm", "tree", "boosting" and "forest".
        n_members: With `cv="bootstrap"`, how many members in all. The models take turns.
        cv: "bootstrap" gives each member its own sample, as large as the data. With a number of folds or a
            splitter, each model trains once on each fold.
        combine: "mean"; "vote" (for numbers, the median); "greedy", a weighted mean; or "selector", which picks
            one member for each input.

    Attributes:
        members_: For each member its model, its weight, and its accuracy or R² on the rows that it left out.
        oob_score_: The bag's accuracy or R², from members and a combiner that never learned from the row.
    """

    can_wrap_up = False

    members: Any = "tree"
    _: KW_ONLY
    combine: str = "mean"
    cv: Any = "bootstrap"

    def _given(self) -> list[Any]:
        return list(self.members) if isinstance(self.members, list | tuple) else [self.members]

    def _names(self) -> list[str]:
        names = [own if isinstance(own, str) else getattr(own, "__name__", type(own).__name__) for own in self._given()]
        return [
            name if names.count(name) == 1 else f"{name} {names[:i].count(name) + 1}" for i, name in enumerate(names)
        ]

    def _models(self, tasks: Tasks) -> list[Any]:
        is_class = tasks.tasks[0].classes is not None
        return [named_member(own, is_class) if isinstance(own, str) else own for own in self._given()]

    def check(self, rows: Rows) -> Tasks:
        tasks = super().check(rows)
        if len(tasks.tasks) > 1 or rows.unlabelled is not None:
            raise DataError("A bag of unlike models takes one target, and no auxiliary columns or unlabelled rows.")
        if self.combine not in COMBINERS:
            raise SettingError(f"combine must be one of {', '.join(COMBINERS)}; got {self.combine!r}.")
        if not 1 <= len(self._given()) <= (self.n_members if self.cv == "bootstrap" else np.inf):
            raise SettingError(f"There are {len(self._given())} models for {self.n_members} members. Each needs one.")
        wrong_kind = RegressorMixin if tasks.tasks[0].classes is not None else ClassifierMixin
        for name, model in zip(self._names(), self._models(tasks), strict=True):
            usable = model is None or is_module(model) or hasattr(model, "fit")
            if isinstance(model, type | BagEstimator | wrong_kind) or not usable:
                raise SettingError(
                    f"{name} cannot be a member of a {type(self).__name__}. Give an estimator of that kind."
                )
        return tasks

    def _stops_early(self, tasks: Tasks) -> bool:
        return any(
            model is None or isinstance(model, TableEstimator) or is_module(model) for model in self._models(tasks)
        )

    def _plan(self, structure: Structure, tasks: Tasks, rng: np.random.Generator, n_given: int, split_on: Any) -> Plan:
        if self.cv == "bootstrap" and not n_given:
            return whole_bootstrap_plan(structure, self.n_members, rng, self._stops_early(tasks))
        plan = super()._plan(structure, tasks, rng, n_given, split_on)
        return plan if self.cv == "bootstrap" else plan.of(np.arange(plan.n_folds).repeat(len(self._given())))

    def _train(self, problem: Problem, model_of: np.ndarray, seed: int, report: Report) -> list[Members]:
        """The networks' kernels use every core, so they go first and alone. The others then share the cores."""
        machine = self._machine()
        seeds = np.random.default_rng(seed).integers(2**31, size=len(model_of)).tolist()
        models, names = self._models(problem.tasks), self._names()
        trained: dict[int, Members] = {}
        jobs: dict[int, list[Outsider]] = {}
        for number, (name, given, model) in enumerate(zip(names, self._given(), models, strict=True)):
            samples = np.flatnonzero(model_of == number)
            own = problem.of(samples)
            if model is None:
                trained[number] = Networks(fit_only_linear(own), len(samples))
            elif isinstance(model, TableEstimator):
                try:
                    blend = model.train_on(own, machine, seeds[samples[0]], report).blend
                except LeanfitError as error:
                    raise TrainingError(f"Members {samples.tolist()} ({name}) failed. {error}") from error
                trained[number] = Networks(blend, len(samples))  # type: ignore[arg-type]
            else:
                features = own.features(bins=None)
                standardised = isinstance(given, str) or is_module(model)
                jobs[number] = [
                    Outsider(name, model, features, view % features.n_views, sample, standardised, seeds[sample])
                    for view, sample in enumerate(samples.tolist())
                ]
        fitted = iter(run_jobs([job for own in jobs.values() for job in own], problem, machine, report, cores()))
        for number, own_jobs in jobs.items():
            trained[number] = Others(
                own_jobs[0].features, Foreign([next(fitted) for _ in own_jobs]), own_jobs[0].standardised
            )
        return [trained[number] for number in range(len(models))]

    def train_on(self, problem: Problem, machine: Any, seed: int, report: Report) -> Found:
        n_members, tasks = problem.plan.n_folds, problem.tasks
        model_of = np.arange(n_members) % len(self._given())
        bag = MixedBag(self._train(problem, model_of, seed, report), model_of, np.full(n_members, 1 / n_members))
        plan = problem.plan
        left_out = plan.training == 0 if self.cv == "bootstrap" else plan.validation
        rows = replace(problem, plan=replace(plan, validation=left_out)).validation_rows
        each = np.concatenate([own for _, own in bag.each(problem.table[rows], tasks)], axis=1)
        if (broken := ~np.isfinite(each).all((1, 2))).any():
            raise TrainingError(
                f"Member {broken.argmax()} ({self._names()[model_of[broken.argmax()]]}) predicts NaN or inf."
            )
        evidence = Evidence(rows, each, left_out[:, rows])
        held_out = cross_fitted(bag, self.combine, problem, evidence, seed)
        bag = fit_combiner(bag, self.combine, problem, evidence, seed)

        # A row on which any member stopped or was selected scores nothing.
        honest = ~plan.validation[:, rows].any(0) if self._stops_early(tasks) else np.ones(len(rows), bool)
        out_of_bag = np.full((len(problem.table), tasks.n_outputs), np.nan)
        out_of_bag[rows[honest]] = held_out[honest]
        self.members_ = {
            "model": [self._names()[number] for number in model_of],
            "weight": np.broadcast_to(bag.row_weights(problem.table[rows]), evidence.left_out.shape).mean(1).tolist(),
            "score": [
                plain_score(
                    tasks.tasks[0], own[scored], problem.labels[rows[scored], 0], problem.sample_weights[rows[scored]]
                )
                for own, scored in zip(each, evidence.left_out & honest, strict=True)
            ],
        }
        linear = [own.blend for own, given in zip(bag.models, self._given(), strict=True) if given == "linear"]  # type: ignore[attr-defined]
        return Found(
            bag,
            linear[0] if linear else fit_only_linear(problem.baseline()),
            rows,
            held_out,
            out_of_bag if honest.any() else None,
        )

    def describe_bag(self) -> list[dict[str, Any]]:
        weights = pd.DataFrame(self.members_).groupby("model", sort=False).weight
        return [
            {"member": name, "share": share, "copies": weights.size()[name]} for name, share in weights.sum().items()
        ]

    def variants(self, found: Found, trained_on: Rows, unseen: Rows, seed: int, report: Report) -> Variants:
        """No member needs training again: each line only combines fewer of them, or combines them otherwise."""
        bag, tasks, table = self._bag(), self.model_.tasks, self.model_.encode(unseen.X)
        each = np.concatenate([own for _, own in bag.each(table, tasks)], axis=1)
        labels = unseen.labels(tasks)
        weights = np.broadcast_to(bag.row_weights(table), each.shape[:2])

        def losses(among: np.ndarray) -> np.ndarray:
            own = weights * among[:, None]
            return mean_row_losses(tasks, bag.answer(each, np.where(own.any(0), own, among[:, None]), tasks), labels)

        single = mean_row_losses(tasks, each, labels)
        without: dict[str, np.ndarray | None] = {"bagging": np.average(single, 0, weights.mean(1))}
        for number, name in enumerate(self._names() if len(bag.models) > 1 else ()):
            without[f"the {name} members"] = (
                losses(bag.model_of != number) if weights[bag.model_of == number].any() else None
            )
        if self.combine != "mean":
            without[f"{self.combine}, over the mean"] = mean_row_losses(tasks, each.mean(0), labels)
        method = "Each line leaves one ingredient out of the same bag; with none, it is a single member. All were"
        return Variants(losses(np.ones(len(each), bool)), single.mean(0), without, method)

    def _bag(self) -> MixedBag:
        if not isinstance(self.model_.blend, MixedBag):
            raise SettingError("This model was distilled into one network, so it has no members.")
        return self.model_.blend

    def _of_table(self, X: Any, function: Callable[[MixedBag, np.ndarray], np.ndarray]) -> np.ndarray:
        table = self.fitted_model().encode(self._checked(X))
        return function(self._bag(), table)

    def selected_member(self, X: Any) -> np.ndarray:
        """With `combine="selector"`, the position in `members_` of the member that answers for each row."""
        if self.combine != "selector":
            raise SettingError(f"Only combine='selector' picks a member; this bag has {self.combine!r}.")
        return self._of_table(X, lambda bag, table: bag.row_weights(table).argmax(0))

    def disagreement(self, X: Any) -> np.ndarray:
        """A measure of doubt for each row: the members' standard deviation, or for classes a number from 0 to 1."""
        return self._of_table(X, lambda bag, table: bag.disagreement(table, self.model_.tasks))


@dataclass(repr=False, eq=False)
class BagClassifier(Classifies, BagEstimator):
    """A bag of any classifiers. It takes the parameters of `BagEstimator`, `DecidesClasses` and `TableParameters`."""

    _: KW_ONLY
    cv: Any = "bootstrap"


@dataclass(repr=False, eq=False)
class BagRegressor(Regresses, BagEstimator):
    """A bag of any regressors. It takes the parameters of `BagEstimator` and `TableParameters`."""

    _: KW_ONLY
    cv: Any = "bootstrap"
