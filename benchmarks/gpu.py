"""The GPU's two figures. `make gpu DATA=DIR` runs the GPU tests and then this."""

from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from common import catboost_for, for_catboost, geometric_mean, run_chosen, splits, timed
from parts import population_times

import leanfit


def population(data: Path) -> None:
    """Two lengths are timed, so that setting up and capturing cancel out."""
    short, long = (population_times(32, steps, torch.device("cuda"), n_loops=2) for steps in (100, 600))
    loops, ours = (long[name] - short[name] for name in ("loops", "auto"))
    print(f"32 members of width 128: {32 * 500 / ours:,.0f} member-steps a second, {loops / ours:.0f}x ordinary loops")


def thorough(data: Path) -> None:
    ratios, times = [], []
    for name, own in groupby(splits(data / "tables"), lambda split: split.name):
        found = []
        for split in own:
            kind = leanfit.LeanRegressor if split.is_regression else leanfit.LeanClassifier
            model, seconds = timed(
                partial(kind(effort="thorough", device="cuda", random_state=0).fit, split.X, split.y)
            )
            peer = catboost_for(split).fit(for_catboost(split.X, split.categorical), split.y)
            found.append((split.loss(model), split.loss(peer, for_catboost(split.X_test, split.categorical)), seconds))
        ours, theirs, seconds = np.mean(found, 0)
        ratios.append(ours / theirs)
        times.append(seconds)
        print(f"{name:20}{ratios[-1]:7.3f}{seconds:7.1f} s", flush=True)
    print(f"{'geometric mean':20}{geometric_mean(ratios):7.3f}{geometric_mean(times):7.1f} s")


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    run_chosen([population, thorough], __doc__, "catboost", data=Path)
