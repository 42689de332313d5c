"""As the strength grows, L1 sets weights to exactly zero, one after another. L2 only shrinks them."""

import numpy as np
import torch
from matplotlib.figure import Figure

from leanfit.cli.printing import columns
from leanfit.regularizers.penalties import L1, L2
from leanfit.training.fit import fit
from leanfit.training.job import seeded

STRENGTHS = np.geomspace(0.01, 10, 13)
TRUE_WEIGHTS = torch.tensor([3.0, -2.0, 1.0, 0.5, 0, 0, 0, 0, 0, 0])


def paths() -> dict[str, np.ndarray]:
    """Each penalty's weights, (strengths, weights), for a linear model of ten columns."""
    found: dict[str, list[np.ndarray]] = {"L1": [], "L2": []}
    with seeded(0):
        x = torch.randn(80, len(TRUE_WEIGHTS))
        y = x @ TRUE_WEIGHTS + torch.randn(80)
        for penalty in (L1, L2):
            model = torch.nn.Linear(len(TRUE_WEIGHTS), 1)
            for strength in STRENGTHS.tolist():
                fit(
                    model,
                    (x, y),
                    recipe=penalty(strength),
                    epochs=80,
                    optimizer=lambda w: torch.optim.SGD(w, 0.1),
                    verbose=False,
                )
                found[penalty.__name__].append(model.weight.detach()[0].numpy().copy())
    return {name: np.array(weights) for name, weights in found.items()}


def run() -> tuple[str, Figure]:
    weights, figure = paths(), Figure(figsize=(9, 4), layout="constrained")
    for axes, (name, path) in zip(figure.subplots(1, 2, sharey=True), weights.items(), strict=True):
        useless = axes.semilogx(STRENGTHS, path[:, 4:], color="silver")
        useful = axes.semilogx(STRENGTHS, path[:, :4], color="tab:blue")
        axes.set(title=name, xlabel="strength θ")
    figure.axes[0].set(ylabel="weight")
    axes.legend(
        [useful[0], useless[0]], ["the 4 columns that matter", "the 6 that are noise"], frameon=False, loc="lower right"
    )
    rows = [["strength", "L1 zeros", "L1 largest weight", "L2 zeros", "L2 largest weight"]]
    for i in range(0, len(STRENGTHS), 2):
        cells = [
            text
            for path in weights.values()
            for text in (f"{(path[i] == 0).sum()} of 10", f"{np.abs(path[i]).max():.2f}")
        ]
        rows.append([f"{STRENGTHS[i]:.2g}", *cells])
    return columns(rows, ">>>>>"), figure
