"""Teaching one sparse convolutional network what a model of pictures knows."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.data.targets import Tasks
from leanfit.ensembles.pictures.blend import ConvBlend
from leanfit.ensembles.pictures.members import Shape, train_network
from leanfit.ensembles.pictures.settings import ConvSetting
from leanfit.hardware import Machine
from leanfit.report.progress import Report


def teach_network(
    answer: Any, table: Any, shape: Shape, tasks: Tasks, mirrored: bool, sparsity: float, machine: Machine, seed: int,
    report: Report,
) -> ConvBlend:  # fmt: skip
    """The student learns on changed and mixed pictures, and `answer` gives the teacher's probabilities for each."""
    setting = ConvSetting.usual(len(table), shape, "default", None).without("label_smoothing", "early_stopping")
    setting = replace(setting, flip=mirrored, sparsity=sparsity, cutmix=0.3, weight_decay=setting.weight_decay / 4)

    def loss(student: nn.Module, batch: Any) -> Tensor:
        with torch.no_grad():
            wanted = answer(batch[0])
        return -(wanted * student(batch[0]).float().log_softmax(1)).sum(1)

    rows = np.arange(len(table))
    network, _ = train_network(
        table, shape, rows, 0 * rows, None, tasks.n_outputs, setting, seed, machine, report, loss=loss
    )
    return ConvBlend([network], shape, mirrored, 1)
