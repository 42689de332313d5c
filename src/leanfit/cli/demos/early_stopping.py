"""Training loss keeps falling while validation loss turns up again. Early stopping keeps the turning point."""

import torch
from matplotlib.figure import Figure
from torch import nn

from leanfit.cli.printing import columns
from leanfit.regularizers.stopping import EarlyStopping
from leanfit.training.fit import fit
from leanfit.training.job import seeded

_EPOCHS = 80


def run() -> tuple[str, Figure]:
    with seeded(0):
        x = torch.randn(700, 20)
        y = (x[:, 0] + x[:, 1] + torch.randn(700) > 0).long()
        model = nn.Sequential(nn.Linear(20, 128), nn.ReLU(), nn.Linear(128, 2))
    # So much patience lets the whole curve be drawn. The best weights are kept all the same.
    history = fit(
        model,
        (x[:200], y[:200]),
        (x[200:], y[200:]),
        recipe=EarlyStopping(_EPOCHS),
        epochs=_EPOCHS,
        lr=0.003,
        verbose=False,
    )
    frame, figure = history.to_frame().set_index("step"), history.plot()
    figure.axes[0].set(title="The validation loss turns up, while the training loss goes on falling")
    steps = {"first": frame.index[0], "kept": history.kept_steps[0], "last": frame.index[-1]}
    rows = [[name, str(step), *(f"{loss:.4f}" for loss in frame.loc[step])] for name, step in steps.items()]
    return columns([["", "step", "training loss", "validation loss"], *rows], "<>>>"), figure
