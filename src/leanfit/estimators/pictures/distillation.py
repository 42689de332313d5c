"""From a model of pixels to one sparse convolutional network."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from leanfit.data.pictures.store import Pictures
from leanfit.ensembles.pictures.blend import ConvBlend
from leanfit.ensembles.pictures.teaching import teach_network
from leanfit.estimators.model import TableModel
from leanfit.hardware import Machine
from leanfit.report.progress import Report


def conv_student(
    teacher: TableModel, pictures: Pictures, sparsity: float, machine: Machine, seed: int, report: Report
) -> TableModel:
    def answer(x: Tensor) -> Tensor:
        rows = pictures.reader.rows_of(np.ascontiguousarray(x.permute(0, 2, 3, 1).cpu()), machine)
        return torch.from_numpy(teacher.blend.predict(rows, teacher.tasks)).float().to(x.device)

    mirrored = isinstance(teacher.blend, ConvBlend) and teacher.blend.mirrored
    shape = pictures.reader.framing.shape
    blend = teach_network(answer, pictures, shape, teacher.tasks, mirrored, sparsity, machine, seed, report)
    return replace(teacher, blend=blend, linear=None)
