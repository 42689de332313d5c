"""Augmentations that mix each row with one partner row of its batch."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor

from leanfit.errors import DataError, SettingError
from leanfit.regularizers.batch import BatchPart, along_rows, check_classes, random_boxes, require_floats, soft_targets
from leanfit.regularizers.site import Site
from leanfit.regularizers.strengths import Strength, strength_field


def _partners(x: Tensor, given: Tensor | None, generator: Generator | None) -> Tensor:
    return torch.randperm(len(x), generator=generator, device=x.device) if given is None else given


def _beta(x: Tensor, alpha: float, generator: Generator | None) -> Tensor:
    """A draw from Beta(α, α) for each row. `torch.distributions` calls this too, but takes no generator."""
    return torch._sample_dirichlet(torch.full((len(x), 2), float(alpha), device=x.device), generator)[:, 0]


def _blend(values: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
    own, shares = values, along_rows(shares, values)
    # A partner that gives nothing must not pass on its missing label.
    return torch.where(shares > 0, own.lerp(values[partners.to(values.device)], shares), own)


def mixup(
    x: Tensor, y: Tensor, alpha: float = 0.2, *, n_classes: int | None = None,
    partners: Tensor | None = None, generator: Generator | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Blend each row and its target with a partner's, by a share drawn from Beta(α, α) for that row."""
    require_floats(x, "Mixup")
    partners, shares = _partners(x, partners, generator), _beta(x, alpha, generator)
    shares = torch.minimum(shares, 1 - shares)  # A row stays mostly itself, so its sample weight still fits.
    return _blend(x, partners, shares), _blend(soft_targets(y, n_classes), partners, shares)


def cutmix(
    x: Tensor, y: Tensor, alpha: float = 1.0, *, n_classes: int | None = None,
    partners: Tensor | None = None, generator: Generator | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Paste a box from a partner into each of `x` (rows, channels, *space); blend targets by the pasted area.

    Targets with the picture's height and width, as in segmentation, get the same box pasted.
    """
    partners = _partners(x, partners, generator)
    boxes = random_boxes(x, _beta(x, alpha, generator) ** (1 / max(x.ndim - 2, 1)), generator)
    pasted = torch.where(boxes, x[partners], x)
    if x.ndim > 3 and y.shape[2 - x.ndim :] == x.shape[2:] and y.ndim >= x.ndim - 1:
        return pasted, torch.where(boxes if y.ndim == x.ndim else boxes[:, 0], y[partners], y)
    return pasted, _blend(soft_targets(y, n_classes), partners, boxes.flatten(1).float().mean(1))


def swap(
    x: Tensor, rate: float = 0.15, *, columns: Tensor | None = None,
    partners: Tensor | None = None, generator: Generator | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Give each row of `x` (rows, ..., features) a partner's value in each column with probability `rate`.

    Args:
        columns: Each feature's column number. A column's features move together.

    Returns:
        The new `x`, and for each row the row that it took values from, which is itself if it took none.
    """
    if x.ndim < 2 or (columns is not None and len(columns) != x.shape[-1]):
        features = "features" if columns is None else len(columns)
        raise DataError(f"Swap expected (rows, ..., {features}), got shape {tuple(x.shape)}.")
    partners = _partners(x, partners, generator)
    n_columns = x.shape[-1] if columns is None else int(columns.max()) + 1
    taken = torch.rand(len(x), n_columns, generator=generator, device=x.device) < rate
    taken = taken if columns is None else taken[:, columns.to(x.device)]
    sources = torch.where(taken.any(1), partners, torch.arange(len(x), device=x.device))
    return torch.where(taken.view(len(x), *[1] * (x.ndim - 2), -1), x[partners], x), sources


def _withhold_unseen(site: Site, sources: Tensor) -> None:
    """A mixed row counts only for members that train on its partner too; else held-out rows would leak."""
    weights = site.run.row_weights
    if weights is not None:
        site.run.row_weights = weights * (weights[:, sources.to(weights.device)] > 0)


@dataclass(frozen=True, repr=False)
class _MixesTargets(BatchPart):
    alpha: Strength = strength_field(per_member=False)
    _: KW_ONLY
    n_classes: int | None = None

    mix: ClassVar[Callable[..., tuple[Tensor, Tensor]]]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_classes(self.n_classes)

    def augment(self, site: Site, batch: Any) -> Any:
        if not (alpha := site.value(self.alpha)):
            return batch
        x, y = self.read(batch, "inputs"), self.read(batch, "targets")
        generator = site.generator(x.device)
        partners = _partners(x, None, generator)
        x, y = type(self).mix(x, y, alpha, n_classes=self.n_classes, partners=partners, generator=generator)
        _withhold_unseen(site, partners)
        return self.write(batch, inputs=x, targets=y)


@dataclass(frozen=True, repr=False)
class Mixup(_MixesTargets):
    """Train on blends of two rows and of their targets.

    Args:
        alpha: Shares are drawn from Beta(α, α). Larger mixes more.
        n_classes: Needed where targets are class numbers, which come back as probabilities.
    """

    alpha: Strength = strength_field(0.2, per_member=False)
    mix = mixup


@dataclass(frozen=True, repr=False)
class CutMix(_MixesTargets):
    """Paste a box from one picture into another, and blend their targets by its area.

    Args:
        alpha: The box's area, before it is clipped at the edges, is drawn from Beta(α, α).
        n_classes: Needed where targets are class numbers, which come back as probabilities.
    """

    alpha: Strength = strength_field(1.0, per_member=False)
    mix = cutmix


@dataclass(frozen=True, repr=False)
class Swap(BatchPart):
    """Replace some of each row's values by those of one partner row. Targets stay as they are.

    Args:
        rate: The probability for each column.
        columns: Each feature's column number, so that a one-hot category moves as a whole.
    """

    rate: Strength = strength_field(0.15, below=1.0, per_member=False)
    columns: Sequence[int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.columns is not None:
            object.__setattr__(self, "columns", tuple(map(int, self.columns)))
            if min(self.columns, default=-1) < 0:
                raise SettingError("Swap's columns must hold a number, 0 or more, for each feature.")

    def __repr__(self) -> str:
        return repr(Swap(self.rate)) if self.columns else super().__repr__()

    @cached_property
    def _columns(self) -> Tensor | None:
        return None if self.columns is None else torch.tensor(self.columns)

    def augment(self, site: Site, batch: Any) -> Any:
        if not (rate := site.value(self.rate)):
            return batch
        x = self.read(batch, "inputs")
        x, sources = swap(x, rate, columns=self._columns, generator=site.generator(x.device))
        _withhold_unseen(site, sources)
        return self.write(batch, inputs=x)
