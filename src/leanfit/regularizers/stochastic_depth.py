"""`StochasticDepth`: skip whole residual blocks, afresh for each example."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from leanfit.errors import SettingError
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.masks import MaskSource
from leanfit.regularizers.selection import select_blocks
from leanfit.regularizers.site import Site
from leanfit.regularizers.strengths import Strength, strength_field


@dataclass(frozen=True, repr=False)
class StochasticDepth(Regularizer):
    """In training, each block of `on=` gives x + μ·(block(x) − x) / (1 − rate), with μ 0 or 1 for each row.

    A block that changes the shape of its input is never skipped.

    Args:
        rate: The probability of skipping the last block.
        by_depth: True gives block i of n the rate · i / n. False gives all the same.
        branches: True if the modules are the f of x + f(x), so that they give zero when skipped.
    """

    rate: Strength = strength_field(0.1, below=1.0)
    _: KW_ONLY
    by_depth: bool = True
    branches: bool = False

    def stackable(self) -> bool:
        return True

    def start(self, site: Site) -> None:
        if self.on is None:
            raise SettingError("StochasticDepth needs the residual blocks, such as on='encoder.layers.*'.")
        site.layers.update(select_blocks(site.run.model, self.on))
        for depth, (name, block) in enumerate(site.layers.items(), 1):
            share = depth / len(site.layers) if self.by_depth else 1.0
            site.after_forward(block, partial(self._skip, MaskSource(site, name, self.rate), share))

    def _skip(self, source: MaskSource, share: float, block: nn.Module, args: Any, kwargs: Any, output: Any) -> Any:
        if output is None or not block.training or not (rates := source.rates() * share).any():
            return None
        result = output if isinstance(output, Tensor) else output[0]
        x = next(value for value in (*args, *kwargs.values()) if isinstance(value, Tensor))
        if not self.branches and x.shape != result.shape:
            return None
        # PyTorch's transformer layers take (time, rows, features) unless they are told otherwise.
        rows = 0 if getattr(getattr(block, "self_attn", block), "batch_first", True) else 1
        shape = [length if axis == rows else 1 for axis, length in enumerate(result.shape)]
        mask = source.mask(shape, result, rates)
        result = result * mask if self.branches else x + (result - x) * mask
        return result if isinstance(output, Tensor) else (result, *output[1:])
