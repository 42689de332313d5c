"""Train on one noisy sample after another: a bag's answer varies less between them than one network's."""

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

from leanfit.cli.printing import columns
from leanfit.ensembles.bagging import bag
from leanfit.training.job import seeded

_SAMPLES, _ROWS, _SIZES = 8, 40, (1, 2, 4, 8, 16)


def _network() -> nn.Module:
    return nn.Sequential(nn.Linear(1, 48), nn.ReLU(), nn.Linear(48, 48), nn.ReLU(), nn.Linear(48, 1))


def predictions() -> tuple[np.ndarray, np.ndarray]:
    """A grid, and each member's answer on it: (samples, members, points)."""
    grid, answers = torch.linspace(-2.7, 2.7, 150)[:, None], []
    for sample in range(_SAMPLES):
        with seeded(sample):
            x = 6 * torch.rand(_ROWS, 1) - 3
            y = x.sin() + 0.4 * torch.randn(_ROWS, 1)
        members = bag(_network, (x, y), epochs=300, n_members=max(_SIZES), lr=0.02, seed=sample, verbose=False).members
        answers.append([member(grid).detach()[:, 0].numpy() for member in members])
    return grid[:, 0].numpy(), np.array(answers)


def variances(answers: np.ndarray) -> dict[int, float]:
    """For each size of bag, the variance of its answer between samples."""
    return {
        size: answers.reshape(_SAMPLES, -1, size, answers.shape[2]).mean(2).var(0, ddof=1).mean() for size in _SIZES
    }


def run() -> tuple[str, Figure]:
    grid, answers = predictions()
    spread, figure = variances(answers), Figure(figsize=(11, 3.6), layout="constrained")
    one, many, fall = figure.subplots(1, 3)
    for axes, curves, title in ((one, answers[:, 0], "one member"), (many, answers.mean(1), f"a bag of {max(_SIZES)}")):
        axes.plot(grid, curves.T, color="tab:blue", alpha=0.5, linewidth=1)
        axes.plot(grid, np.sin(grid), "k:", label="the truth")
        axes.set(title=f"{title}, on each of {_SAMPLES} samples", xlabel="x", ylim=(-2.2, 2.2))
    one.legend(frameon=False)
    fall.plot(list(spread), list(spread.values()), "o-")
    fall.set(title="variance between samples", xlabel="members", xticks=_SIZES, ylim=(0, None))
    return columns(
        [["members", "variance"], *([str(size), f"{own:.4f}"] for size, own in spread.items())], ">>"
    ), figure
