"""Magnitude pruning of single weights, blocks or neurons: `prune` at once, `Prune` during training."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.errors import SettingError
from leanfit.kernels.update import MASK
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.layers import CONVOLUTIONS, output_axis, owners, stores_outputs_last
from leanfit.regularizers.ranking import next_masks
from leanfit.regularizers.recipe import Recipe
from leanfit.regularizers.selection import Selector
from leanfit.regularizers.site import Site
from leanfit.regularizers.strengths import Strength, strength_field
from leanfit.regularizers.update import Edit, Instruction, Stage, Update

Pattern: TypeAlias = Literal["weight", "block", "neuron"]


def prune(
    model: nn.Module, sparsity: Strength, pattern: Pattern = "weight", *, on: Selector = None
) -> dict[str, Tensor]:
    """Zero the smallest weights in place, as `Prune` would. Returns each weight's mask, true where kept."""
    with Recipe(Prune(sparsity, pattern, until=0.0, on=on)).attach(model, None, steps=1) as run:
        pass
    return {name: mask.bool() for name, mask in run.masks().items()}


class _Mask(Edit):
    stage = Stage.MASK

    def __init__(self, weight: Tensor, mask: Tensor) -> None:
        self.weight, self._mask = weight, mask.view_as(weight)
        self._instruction = Instruction(MASK, 1.0, [self._mask])

    def apply(self) -> None:
        self.weight.mul_(self._mask)

    def instruction(self) -> Instruction:
        return self._instruction


def _matrix(tensor: Tensor) -> np.ndarray:
    return tensor.to("cpu", torch.float32).numpy().reshape(len(tensor), -1)


@dataclass(frozen=True, repr=False)
class Prune(Regularizer):
    """Zero the smallest weights, a few more at a time, and hold them at zero.

    Args:
        sparsity: The fraction to end with at zero: of the weights, or with pattern "neuron", of the hidden
            neurons. A number is one budget for all layers; a mapping gives each layer its own; a schedule
            replaces the cubic ramp.
        pattern: "weight"; "block", for 4 consecutive outputs of one input; or "neuron", for all the weights
            into a unit or channel, whose output is then constant.
        begin: The fraction of training at which pruning starts.
        until: The fraction at which it reaches `sparsity`. 0 prunes at once.
        updates: How often the masks are narrowed on the way.
    """

    sparsity: Strength = strength_field(below=1.0, per_layer=True)
    pattern: Pattern = "weight"
    _: KW_ONLY
    begin: float = 0.0
    until: float = 0.6
    updates: int = 24

    finish_rank = 2  # An average remembers weights that have been pruned since.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pattern not in ("weight", "block", "neuron"):
            raise SettingError(f"pattern must be 'weight', 'block' or 'neuron', got {self.pattern!r}.")
        if not (0 <= self.begin <= self.until <= 1 and self.updates >= 1):
            raise SettingError(f"Prune needs 0 <= begin <= until <= 1 and updates >= 1; got {self}.")

    def replayable(self) -> bool:
        return True

    def stackable(self) -> bool:
        return True

    def start(self, site: Site) -> None:
        if self.until and site.run.steps is None:
            raise SettingError("Prune ramps up over a fraction of training, so attach needs steps=.")
        site.choose_weights(self.sparsity, frozen=True)
        self._spare_unfit_weights(site)
        for name, weight in site.parameters.items():
            site.state[name] = torch.ones_like(site.with_members(weight.detach()))
        site.state["reached"] = torch.zeros(site.run.size, len(self._budgets(site)), dtype=torch.float64)
        self._advance(site, self._levels(site))

    def _spare_unfit_weights(self, site: Site) -> None:
        """Leave out embeddings and the like, unless nothing else is named, and the output layer's neurons."""
        model, names = site.run.model, list(site.parameters)
        kinds: tuple[type, ...] = (nn.Linear, *CONVOLUTIONS)
        if self.pattern != "neuron":
            kinds += (nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention)
        fit = [
            name
            for name, weight in site.parameters.items()
            if all(isinstance(layer, kinds) or stores_outputs_last(layer) for _, layer, _ in owners(model, weight))
        ]
        named = self.on is not None or isinstance(self.sparsity, Mapping)
        if self.pattern == "neuron" and not named and fit[-1:] == names[-1:]:
            fit.pop()
        if named and (not fit or isinstance(self.sparsity, Mapping)):
            fit = [name for name in names if site.parameters[name].ndim - site.run.stacked > 1]
        if not fit:
            raise SettingError(f"{site.name} found no layer to prune by {self.pattern}. Name one with on=.")
        site.parameters = {name: site.parameters[name] for name in fit}

    def _budgets(self, site: Site) -> list[tuple[Sequence[str], Any]]:
        """The weights that share each budget, and its sparsity."""
        if isinstance(self.sparsity, Mapping):
            return [([name], site.strengths[name]) for name in site.parameters]
        return [(list(site.parameters), self.sparsity)]

    def _ramp_steps(self, site: Site) -> tuple[int, int]:
        steps = site.run.steps or 0
        return round(self.begin * steps), round(self.until * steps)

    def _levels(self, site: Site, final: bool = False) -> np.ndarray:
        """(members, budgets): the sparsity that is due now, or at the end."""
        (first, last), step = self._ramp_steps(site), site.run.step
        done = 1.0 if final or step >= last else max(step - first, 0) / max(last - first, 1)
        levels = [
            site.per_member(sparsity(1.0 if final else site.run.progress))
            if callable(sparsity)
            else site.per_member(sparsity) * (1 - (1 - done) ** 3)
            for _, sparsity in self._budgets(site)
        ]
        return np.stack(levels, 1)

    def _advance(self, site: Site, levels: np.ndarray) -> None:
        """Narrow the masks of the members and budgets that are below `levels`."""
        reached, budgets = site.state["reached"].numpy(), self._budgets(site)
        axes = {name: output_axis(site.run.model, weight) for name, weight in site.parameters.items()}
        for member, budget in np.argwhere(levels > reached).tolist():
            names = budgets[budget][0]
            weights = [site.with_members(site.parameters[n].detach())[member].movedim(axes[n], 0) for n in names]
            masks = [site.state[name][member].movedim(axes[name], 0) for name in names]
            narrowed = next_masks(
                list(map(_matrix, weights)), list(map(_matrix, masks)), levels[member, budget], self.pattern
            )
            for mask, new in zip(masks, narrowed, strict=True):
                mask.copy_(torch.from_numpy(new.copy()).reshape(mask.shape))
            reached[member, budget] = levels[member, budget]
        for name, weight in site.parameters.items():
            site.masks[name] = site.state[name].view_as(weight)
            weight.detach().mul_(site.masks[name])

    def edits(self, site: Site) -> Iterable[Edit]:
        return [_Mask(weight, site.state[name]) for name, weight in site.parameters.items()]

    def after_step(self, site: Site) -> None:
        (first, last), step = self._ramp_steps(site), site.run.step
        span = last - first or site.run.steps or 1
        if step == last or step % max(span // self.updates, 1) == 0:
            levels = self._levels(site)
            if (levels > site.state["reached"].numpy()).any():
                self._advance(site, levels)

    @contextmanager
    def evaluating(self, site: Site) -> Iterator[None]:
        # Nothing to undo afterwards: the live weights are masked already.
        Update(self.edits(site), len(site.run.alive), site.run.fused)()
        yield

    def settled(self, site: Site) -> np.ndarray:
        return np.asarray((site.state["reached"].numpy() >= self._levels(site, final=True)).all(1))

    def finish(self, site: Site, members: np.ndarray) -> None:
        self._advance(site, self._levels(site, final=True) * members[:, None])
