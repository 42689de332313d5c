"""Random masks for the dropout family, drawn from a site's own stream."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leanfit.errors import TrainingError
from leanfit.kernels.masks import fill_masks
from leanfit.regularizers.feeding import fed_vector
from leanfit.regularizers.site import Site, scramble


def hashed_masks(
    keys: Callable[[], np.ndarray], rates: np.ndarray, size: int, inverted: bool, device: torch.device
) -> Tensor:
    """`kernels.masks.fill_masks` in plain PyTorch, for any device."""
    low_bits, limits = 0xFFFFFFFF, (rates * 2**32).astype(np.int64)
    own_keys, own_limits = (fed_vector(own, torch.int64, device)[:, None] for own in (keys, lambda: limits))
    bits = (torch.arange(size, device=device) * 0x9E3779B1 + own_keys) & low_bits
    bits = ((bits ^ bits >> 16) * 0x85EBCA6B) & low_bits
    bits = ((bits ^ bits >> 13) * 0xC2B2AE35) & low_bits
    kept = bits >= own_limits
    return kept * fed_vector(lambda: 1 / (1 - rates), torch.float32, device)[:, None] if inverted else kept.float()


class MaskSource:
    """The masks of one layer or weight."""

    def __init__(self, site: Site, name: str, rate: Any, inverted: bool = True, own_rate: float = 0.0) -> None:
        self.own_rate = own_rate  # A dropout module's, which it keeps where the part's rate is 0.
        self.site, self.name, self.rate, self.inverted = site, name, rate, inverted
        self._layer = site.mask_numbers.setdefault(name, len(site.mask_numbers))
        self._step, self._passes, self._since_backward = -1, 0, 0

    def rates(self, rate: Any = None) -> np.ndarray:
        rates = self.site.per_member(self.rate if rate is None else rate)
        return np.where(rates == 0, self.own_rate, rates) if self.own_rate else rates

    def keys(self) -> np.ndarray:
        """Each member's key for the next mask. Gradient checkpointing gets the forward pass's again."""
        if torch._C._current_graph_task_id() == -1:
            if self._step != self.site.run.step:
                self._step, self._passes, self._since_backward = self.site.run.step, 0, 0
            self._passes += 1
            self._since_backward += 1
        elif self._since_backward > 1:
            raise TrainingError(
                f"{self.site.name} cannot repeat its mask for {self.name!r}: under gradient checkpointing, "
                "a layer may run only once before each backward pass."
            )
        else:
            self._since_backward = 0
        # Numbered by layer and step, so that what other layers and members draw changes nothing.
        return self.site.keys(scramble(self._step << 32 | self._layer) + self._passes)

    def masks(self, shape: Sequence[int], like: Tensor, rates: np.ndarray | None = None) -> Tensor:
        """A mask for each member: (members, *shape), on the device and in the precision of `like`."""
        rates, size = self.rates() if rates is None else rates, int(np.prod(shape))
        if like.is_cpu:
            filled = np.empty((len(rates), size), np.float32)
            fill_masks(filled, self.keys(), rates, self.inverted)
            masks = torch.from_numpy(filled)
        else:
            masks = hashed_masks(self.keys, rates, size, self.inverted, like.device)
        masks = masks.view(len(rates), *shape).to(like.dtype)
        self.site.masks[self.name] = masks if self.site.run.stacked else masks[0]
        return masks

    def mask(self, shape: Sequence[int], like: Tensor, rates: np.ndarray | None = None) -> Tensor:
        """The mask of the model that is running: the single one, or the current member under `torch.vmap`."""
        masks, member = self.masks(shape, like, rates), self.site.run.member
        return self.site.masks[self.name] if member is None else masks.index_select(0, member).squeeze(0)
