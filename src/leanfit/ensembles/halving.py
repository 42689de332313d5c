"""Dropping the settings that are losing, so that their steps go to the others."""

import math
from collections.abc import Mapping

import numpy as np

from leanfit.regularizers.run import Run
from leanfit.training.history import History


class Halving:
    """At each fraction of training in `survivors`, only that share of the settings goes on: those best so far.

    A setting is `width` members in a row, which share one validation value. Where settings train one population
    after another, each is ranked among all that have reached the same point.
    """

    def __init__(self, survivors: Mapping[float, float], width: int = 1, maximize: bool = False) -> None:
        self.survivors, self.width, self.sign = survivors, width, -1 if maximize else 1
        self._reached: dict[float, list[float]] = {fraction: [] for fraction in survivors}

    def __call__(self, run: Run, history: History) -> np.ndarray:
        # Weights from half-way through pruning can never be final, so there only the latest check counts.
        seen = history.validation[0 if history.all_settled else -1 :, run.alive[:: self.width]]
        best = np.nan_to_num(self.sign * seen, nan=np.inf).min(0)
        going = ~run.stopped.reshape(-1, self.width).any(1)
        for fraction, share in self.survivors.items():
            if history.earlier_progress < fraction <= history.progress and going.any():
                rivals = self._reached[fraction]
                rivals += best[going].tolist()
                going &= best <= sorted(rivals)[math.ceil(share * len(rivals)) - 1]
        return np.repeat(~going, self.width)
