"""`Colour`: brightness, contrast, saturation and hue, as one matrix for each picture."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leanfit.regularizers.batch import BatchPart
from leanfit.regularizers.pixels import check_pictures, recolour
from leanfit.regularizers.site import Site
from leanfit.regularizers.strengths import Strength, strength_field

_TO_GREY = np.tile([0.299, 0.587, 0.114], (3, 1))  # ITU-R BT.601.
_ABOUT_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)  # The cross product with the grey axis.


def colour_changes(n: int, channels: int, amount: float, hue: float, rng: np.random.Generator) -> np.ndarray:
    """Matrices for `recolour`. Saturation and hue change only where there are three channels."""
    brightness, contrast, saturation = rng.uniform(1 - amount, 1 + amount, (3, n, 1, 1))
    mixing = np.eye(channels)
    if channels == 3:
        angle = 2 * np.pi * rng.uniform(-hue, hue, (n, 1, 1))
        turn = np.cos(angle) * mixing + np.sin(angle) * _ABOUT_GREY + (1 - np.cos(angle)) / 3
        mixing = turn @ (saturation * mixing + (1 - saturation) * _TO_GREY)
    return brightness * np.concatenate([contrast * mixing, np.tile(1 - contrast, (1, channels, 1))], axis=2)


@dataclass(frozen=True, repr=False)
class Colour(BatchPart):
    """Change each picture's colours. Floats are not clipped, and black should be at or near zero.

    Args:
        amount: Brightness, contrast and saturation are each multiplied by a factor within 1 ± this.
        hue: The most by which colours turn, as a fraction of the colour wheel.
    """

    amount: Strength = strength_field(0.2, at_most=1.0, per_member=False)
    hue: Strength = strength_field(0.0, at_most=0.5, per_member=False)

    def augment(self, site: Site, batch: Any) -> Any:
        amount, hue = site.value(self.amount), site.value(self.hue)
        if not (amount or hue):
            return batch
        x = self.read(batch, "inputs")
        check_pictures(x, site.name)
        matrices = colour_changes(len(x), x.shape[1], amount, hue, site.rng())
        return self.write(batch, inputs=recolour(x, matrices, fused=site.run.fused))
