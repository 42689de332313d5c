"""What a denoising autoencoder learns from. It shares every hidden layer with the predictor, as one more head."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from leanfit.ensembles.problem import Problem
from leanfit.networks.features import Features

_MOST_COLUMNS = 1024


@dataclass(frozen=True)
class Reconstruction:
    """`wanted` gives, for any rows, the plain features that must be rebuilt from inputs under dropout."""

    wanted: Callable[[np.ndarray], np.ndarray]
    size: int

    @classmethod
    def of(cls, problem: Problem) -> Self:
        columns = np.unique(np.linspace(0, len(problem.n_levels) - 1, _MOST_COLUMNS).round().astype(int)).tolist()
        features = Features.fit(problem.table, problem.unlabelled_rows, problem.n_levels, [columns], bins=0)
        return cls(lambda rows: features.view(problem.table, rows, 0), features.width)
