"""The convolutional network, trained again with all its regularizers, with none, and with each left out."""

from dataclasses import replace
from typing import Any

import numpy as np

from leanfit.ensembles.metrics import Objective, mean_row_losses
from leanfit.ensembles.pictures.members import Shape, train_members
from leanfit.ensembles.pictures.settings import REGULARIZERS, ConvSetting
from leanfit.ensembles.problem import Problem
from leanfit.ensembles.table_ablation import Variants
from leanfit.hardware import Machine
from leanfit.report.content import Curve
from leanfit.report.progress import Report

_ALWAYS_SHOWN = ("flip", "augment", "weight_decay")


def picture_variants(
    problem: Problem, shape: Shape, full: ConvSetting, machine: Machine, seed: int, unseen: Any, labels: np.ndarray,
    report: Report,
) -> Variants:  # fmt: skip
    """`unseen` is a table of pixels, with its `labels`."""
    problem = replace(problem.of(np.arange(1)), objective=Objective(problem.tasks))
    used = [name for name in REGULARIZERS if getattr(full, name)]
    settings = [full, *(full.without(name) for name in used), full.without(*used)]
    losses, curves = list[np.ndarray](), list[Curve]()
    for number, setting in enumerate(settings):
        if setting == full.without("early_stopping") and number and curves[0].kept_step == full.steps:
            losses.append(losses[0])  # It kept the last weights, so this training would be the same one.
            curves.append(curves[0])
            continue
        share = machine.share(1 / (len(settings) - number))

        def report_share(fraction: float, done: int = number) -> None:
            report((done + fraction) / len(settings))

        # One seed for all, so that variants differ in their regularizers alone.
        members = train_members(problem, shape, setting, 1, share, seed, report_share)
        losses.append(mean_row_losses(problem.tasks, members.blend.predict(unseen, problem.tasks), labels))
        curves.append(members.histories[0].curve())
    without: dict[str, np.ndarray | None] = {REGULARIZERS[name]: None for name in _ALWAYS_SHOWN}
    without |= {REGULARIZERS[name]: own for name, own in zip(used, losses[1:], strict=False)}
    method = f"One network was trained again for each line, for {full.steps:,} steps, calibrated, and"
    return Variants(losses[0], losses[-1], without, method, curves[0], curves[-1])
