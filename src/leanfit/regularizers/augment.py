"""Augmentations that change each example by itself."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor

from leanfit.errors import DataError, SettingError
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.batch import BatchPart, check_classes, random_boxes, require_floats, soft_targets
from leanfit.regularizers.site import Site
from leanfit.regularizers.strengths import Strength, strength_field


def add_noise(x: Tensor, std: float, *, generator: torch.Generator | None = None) -> Tensor:
    """Add Gaussian noise to every value."""
    require_floats(x, "Noise")
    return x.add(torch.randn(x.shape, generator=generator, dtype=x.dtype, device=x.device), alpha=std)


def cutout(x: Tensor, size: float = 0.5, *, generator: torch.Generator | None = None) -> Tensor:
    """Zero one box in each of `x` (rows, channels, *space), its side the fraction `size` of theirs."""
    return x.masked_fill(random_boxes(x, size, generator), 0)


def smooth_labels(y: Tensor, amount: float = 0.1, *, n_classes: int | None = None) -> Tensor:
    """(1 − amount)·y + amount / classes, for class numbers, or for probabilities along axis 1."""
    soft = soft_targets(y, n_classes)
    if soft is y and y.is_cpu and ((y < 0) | (y > 1)).any():
        raise DataError("LabelSmoothing is for classes, but some targets are outside 0 to 1.")
    classes = n_classes or max(soft.shape[1] if soft.ndim > 1 else 1, 2)
    # Ignored class numbers became rows of zeros, and must stay so.
    known = soft.sum(1, keepdim=True) if soft.ndim > y.ndim else 1.0
    return (1 - amount) * soft + amount / classes * known


@dataclass(frozen=True, repr=False)
class Augment(Regularizer):
    """Any function from a batch to a batch.

    Args:
        per_row: Promises that no row's result depends on another row. Only then may members that train on
            different rows share the batch.
    """

    function: Callable[[Any], Any]
    _: KW_ONLY
    per_row: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise SettingError(f"Augment takes a function of a batch, got {self.function!r}.")

    def replayable(self) -> bool:
        return True

    def stackable(self) -> bool:
        return self.per_row

    def augment(self, site: Site, batch: Any) -> Any:
        changed = self.function(batch)
        if changed is None:
            raise DataError(f"{self.function!r} returned None. It must return the batch.")
        return changed


@dataclass(frozen=True, repr=False)
class Noise(BatchPart):
    """Add Gaussian noise with standard deviation `std` to the inputs."""

    std: Strength = strength_field(0.1, per_member=False)

    def augment(self, site: Site, batch: Any) -> Any:
        if not (std := site.value(self.std)):
            return batch
        x = self.read(batch, "inputs")
        return self.write(batch, inputs=add_noise(x, std, generator=site.generator(x.device)))


@dataclass(frozen=True, repr=False)
class Cutout(BatchPart):
    """Zero one box in each picture. `size` is its side as a fraction of the picture's."""

    size: Strength = strength_field(0.5, at_most=1.0, per_member=False)

    def augment(self, site: Site, batch: Any) -> Any:
        if not (size := site.value(self.size)):
            return batch
        x = self.read(batch, "inputs")
        return self.write(batch, inputs=cutout(x, size, generator=site.generator(x.device)))


@dataclass(frozen=True, repr=False)
class LabelSmoothing(BatchPart):
    """Move `amount` of each target's probability evenly onto all classes.

    Args:
        n_classes: Needed for class numbers. Give 2 where each column is a yes-or-no label of its own.
    """

    amount: Strength = strength_field(0.1, below=1.0, per_member=False)
    _: KW_ONLY
    n_classes: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_classes(self.n_classes)

    def augment(self, site: Site, batch: Any) -> Any:
        if not (amount := site.value(self.amount)):
            return batch
        y = self.read(batch, "targets")
        return self.write(batch, targets=smooth_labels(y, amount, n_classes=self.n_classes))
