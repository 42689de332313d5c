"""The two estimators that learn from a table of pictures: one from the pixels, one from a backbone's features."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from leanfit.data.splits import Structure
from leanfit.data.targets import Tasks
from leanfit.ensembles.efforts import FOR_FEATURES, Options
from leanfit.ensembles.metrics import mean_row_losses
from leanfit.ensembles.pictures.ablation import picture_variants
from leanfit.ensembles.pictures.blend import ConvBlend
from leanfit.ensembles.pictures.members import Shape, flips_help, train_members
from leanfit.ensembles.pictures.settings import REGULARIZERS, ConvSetting
from leanfit.ensembles.plans import Plan, fold_plan
from leanfit.ensembles.problem import Problem
from leanfit.ensembles.search import Found, fit_only_linear
from leanfit.ensembles.table_ablation import Variants
from leanfit.estimators.classifier import Classifies, LeanClassifier
from leanfit.estimators.rows import Rows
from leanfit.hardware import Machine
from leanfit.networks.features import sample_rows
from leanfit.report.progress import Report

_FOLDS, _MOST_HELD_OUT, _WORTH_A_BAG = 10, 2000, 10_000
_BASELINE_CELLS = 700_000  # The linear model on thumbnails is only there to be compared with.
_LEDGER_PICTURES, _LEDGER_SHARE = 3000, 0.3


@dataclass(repr=False, eq=False, kw_only=True)
class FeatureLearner(LeanClassifier):
    """The bag of a table, with shapes that suit many features which each say a little."""

    __name__ = "net"  # As a bag's member.

    def _options(self) -> Options:
        return replace(super()._options(), shapes=FOR_FEATURES[self.effort])


@dataclass(repr=False, eq=False, kw_only=True)
class ConvLearner(Classifies):
    """Networks, each with other pictures held out. `strengths` are the fields of `ConvSetting` to fix."""

    __name__ = "net"  # As a bag's member.

    shape: Shape = (0, 0, 0)
    effort: str = "default"
    n_networks: int | None = None
    epochs: int | None = None
    views: int = 1
    strengths: Mapping[str, Any] = field(default_factory=dict)

    def _plan(self, structure: Structure, tasks: Tasks, rng: np.random.Generator, n_given: int, split_on: Any) -> Plan:
        if n_given:
            plan = super()._plan(structure, tasks, rng, n_given, split_on)
        else:
            plan = fold_plan(
                structure, max(_FOLDS, self.n_networks or 0, min(len(structure.groups) // _MOST_HELD_OUT, 50)), rng
            )
        usual = {"fast": 1, "default": 3 if len(structure.groups) < _WORTH_A_BAG else 1, "thorough": 5}
        return plan.of(np.arange(self.n_networks or usual[self.effort]) % plan.n_folds)

    def _usual(self, problem: Problem) -> ConvSetting:
        n_pictures = int((problem.plan.training[0] * problem.labelled).sum())
        return replace(ConvSetting.usual(n_pictures, self.shape, self.effort, self.epochs), **self.strengths)

    def train_on(self, problem: Problem, machine: Machine, seed: int, report: Report) -> Found:
        setting, linear = self._usual(problem), fit_only_linear(problem.of(np.arange(1)), _BASELINE_CELLS)
        if "flip" not in self.strengths:
            helps = flips_help(problem, self.shape, setting, machine.share(0.1), seed, lambda done: report(done / 10))
            setting = replace(setting, flip=helps)
        members = train_members(
            problem, self.shape, setting, self.views, machine, seed, lambda done: report(0.1 + 0.9 * done)
        )
        self.setting_ = asdict(setting)
        hurried = any(history.hurried for history in members.histories)
        return Found(members.blend, linear, members.rows, members.held_out, None, hurried=hurried)

    def _blend(self) -> ConvBlend:
        assert isinstance(self.model_.blend, ConvBlend)
        return self.model_.blend

    def setting(self) -> ConvSetting:
        return ConvSetting(**self.setting_)

    def describe_bag(self) -> list[dict[str, Any]]:
        chosen = self.setting_
        shown = {
            label: "on" if chosen[name] is True else chosen[name]
            for name, label in REGULARIZERS.items()
            if chosen[name]
        }
        shown |= {"steps": f"{chosen['steps']:,}", "networks": str(len(self._blend().networks))}
        return [{"member": "convolutional", "share": 1.0, "strengths": shown}]

    def variants(self, found: Found, trained_on: Rows, unseen: Rows, seed: int, report: Report) -> Variants:
        tasks = self.model_.tasks
        sample = trained_on.take(sample_rows(np.arange(len(trained_on)), _LEDGER_PICTURES))
        _, problem = self.make_problem(sample, tasks, np.random.default_rng(seed))
        # Each line is a whole training, so the ledger's are shorter than the model's.
        steps = self._usual(problem).steps
        setting = replace(self.setting(), steps=steps if self.epochs else int(_LEDGER_SHARE * steps) + 1)
        variants = picture_variants(
            problem, self.shape, setting, self._machine(), seed, unseen.X, unseen.labels(tasks), report
        )
        sampled = f"The ledger worked on a sample of {len(sample):,} pictures. " * (len(sample) < len(trained_on))
        if len(self._blend().networks) > 1:  # This line needs no training: the model's own networks are compared.
            each = self._blend().by_sample(unseen.X, tasks, len(self._blend().networks))
            pair = self._blend().predict(unseen.X, tasks), each
            together, alone = (mean_row_losses(tasks, own, unseen.labels(tasks)) for own in pair)
            variants.without["bagging"] = variants.with_all + alone.mean(0) - together
            sampled += "Bagging's gain is that of the model over its single networks. "
        return replace(variants, method=sampled + variants.method)
