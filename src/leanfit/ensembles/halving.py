"""Dropping the settings that are losing, so that their steps go to the others."""

from collections.abc import Mapping

import numpy as np

from leanfit.regularizers.run import Run
from leanfit.training.history import History


class Halving:
    """At each fraction of training in `survivors`, only that many settings go on: those best so far.

    A setting is `width` members in a row, which share one validation value.
    """

    def __init__(self, survivors: Mapping[float, int], width: int = 1, maximize: bool = False) -> None:
        self.survivors, self.width, self.sign = survivors, width, -1 if maximize else 1

    def __call__(self, run: Run, history: History) -> np.ndarray:
        allowed = min(
            (n for fraction, n in self.survivors.items() if history.progress >= fraction), default=run.size
        )
        best = np.nan_to_num(self.sign * history.validation[:, run.alive[:: self.width]], nan=np.inf).min(0)
        going = ~run.stopped.reshape(-1, self.width).any(1)
        rank = np.argsort(np.argsort(np.where(going, best, np.inf), kind="stable"))
        return np.repeat(~going | (rank >= allowed), self.width)
