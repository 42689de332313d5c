"""Dropout draws a mask for each example, so each example trains its own sub-network."""

from itertools import pairwise, product

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import nn

from leanfit.cli.printing import columns
from leanfit.regularizers.dropout import Dropout
from leanfit.regularizers.recipe import Recipe
from leanfit.training.job import seeded

_DRAWS, _SHOWN = 20_000, 5


def _draw(axes: Axes, masks: list[np.ndarray], title: str) -> None:
    layers = [
        [(depth, i - len(mask) / 2, kept) for i, kept in enumerate(mask)]
        for depth, mask in enumerate([*masks, np.ones(1)])
    ]
    for below, above in pairwise(layers):
        for (x0, y0, kept0), (x1, y1, kept1) in product(below, above):
            if kept0 and kept1:
                axes.plot([x0, x1], [y0, y1], color="tab:blue", linewidth=0.7, zorder=1)
    for x, y, kept in (unit for layer in layers for unit in layer):
        axes.scatter(x, y, 170, "tab:blue" if kept else "white", edgecolors="tab:blue" if kept else "silver")
    axes.set(title=title, xmargin=0.15, ymargin=0.12)
    axes.set_axis_off()


def run() -> tuple[str, Figure]:
    with seeded(0), torch.no_grad():
        model, x = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 1)), torch.randn(1, 4)
        with Recipe(Dropout(hidden=0.5, inputs=0.2, inverted=False)).attach(model, None, seed=0) as attached:
            outputs = model(x.expand(_DRAWS, 4))
            masks = [mask.numpy() for mask in attached.masks().values()]
        folded = model(x).item()

    figure = Figure(figsize=(9, 5), layout="constrained")
    whole, *panels = figure.subplots(2, 3).flat
    _draw(whole, [np.ones(4), np.ones(6)], "at test time: all units, scaled")
    rows = [["example", "input mask", "hidden mask", "output"]]
    for example, axes in enumerate(panels[:_SHOWN]):
        own = [mask[example] for mask in masks]
        _draw(axes, own, f"example {example + 1}")
        rows.append(
            [
                str(example + 1),
                *("".join(str(int(kept)) for kept in mask) for mask in own),
                f"{outputs[example].item():.4f}",
            ]
        )
    text = (
        f"{columns(rows, '>>>>')}\n\nOver {_DRAWS:,} examples, {masks[0].mean():.3f} of inputs and "
        f"{masks[1].mean():.3f} of hidden units were kept,\nin {len(np.unique(np.hstack(masks), axis=0)):,} "
        f"of the {2**10:,} possible sub-networks. Their mean output is "
        f"{outputs.mean():.4f}.\nThe whole network, with each unit scaled by its keep probability, gives {folded:.4f}."
    )
    return text, figure
