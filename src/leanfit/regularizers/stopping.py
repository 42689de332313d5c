"""`EarlyStopping`: stop when validation stops improving, and keep the best weights."""

import math
import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
import torch

from leanfit.errors import SettingError
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.selection import select_parameters
from leanfit.regularizers.site import Site, copy_members
from leanfit.regularizers.strengths import Strength, strength_field


@dataclass(frozen=True, repr=False)
class EarlyStopping(Regularizer):
    """Set `run.should_stop` once validation has not improved for a while. Any exit restores the best weights.

    Args:
        patience: How many checks in a row may pass without a gain.
        min_gain: The least improvement that counts as a gain.
        warmup: How many checks must pass before training may stop.
        tolerance: Later weights are kept in place of the best while they are within this share of its value. On a
            small validation set, a slightly better early check is mostly luck.
        mode: "max" for a metric where higher is better.
        keep_best: False keeps the last weights.
    """

    patience: Strength = strength_field(5, off=math.inf, at_most=math.inf)
    _: KW_ONLY
    min_gain: Strength = strength_field(0.0, off=None)
    warmup: Strength = strength_field(0, off=None)
    tolerance: Strength = strength_field(0.0, off=None)
    mode: Literal["min", "max"] = "min"
    keep_best: Strength = strength_field(True, off=False, at_most=1)

    finish_rank = 1  # The best weights were taken from the averaged model, so they replace it.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode not in ("min", "max"):
            raise SettingError(f"EarlyStopping's mode must be 'min' or 'max', got {self.mode!r}.")

    def replayable(self) -> bool:
        return True

    def stackable(self) -> bool:
        return True

    def _tensors(self, site: Site) -> dict[str, torch.Tensor]:
        model = site.run.model
        if self.on is not None:
            return dict(select_parameters(model, self.on, stacked=site.run.stacked, weights_only=False))
        trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        saved = model.state_dict().keys()
        return trained | {name: buffer for name, buffer in model.named_buffers() if name in saved}

    def start(self, site: Site) -> None:
        size = site.run.size
        for name in ("best", "last gain"):
            site.state[name] = torch.full((size,), math.inf, dtype=torch.float64)
        for name in ("checks", "checks without gain", "best step"):
            site.state[name] = torch.zeros(size, dtype=torch.int64)
        for name, tensor in self._tensors(site).items():
            site.state[f"weights/{name}"] = site.with_members(tensor.detach()).clone()

    def after_validation(self, site: Site, values: np.ndarray) -> np.ndarray:
        names = ("best", "last gain", "checks", "checks without gain", "best step")
        best, last_gain, checks, waited, best_step = (site.state[name].numpy() for name in names)
        if not site.run.stacked and not np.isfinite(values[0]):
            warnings.warn("Training diverged: validation is not finite. The best weights stand.", stacklevel=4)
        settled = site.run.settled()
        losses = np.where(np.isfinite(values) & settled, values if self.mode == "min" else -values, np.inf)
        slack = site.value(self.tolerance) * np.abs(np.where(np.isfinite(best), best, 0))
        improved, gained = losses < best + slack, losses < last_gain - site.value(self.min_gain)
        np.minimum(best, losses, out=best)
        best_step[improved] = site.run.step
        last_gain[gained] = losses[gained]
        checks += 1
        waited[:] = np.where(gained | ~settled, 0, waited + 1)
        for name, tensor in self._tensors(site).items():
            copy_members(site.state[f"weights/{name}"], site.with_members(tensor.detach()), improved)
        return (waited >= np.maximum(site.value(self.patience), 1)) & (checks >= site.value(self.warmup))

    def finish(self, site: Site, members: np.ndarray) -> None:
        wanted = members & (site.per_member(self.keep_best) > 0)
        if wanted.any() and site.run.step and not site.state["checks"].any():
            warnings.warn("EarlyStopping did nothing: the run ended before any validation.", stacklevel=4)
        restored = wanted & site.state["best"].isfinite().numpy()
        for name, tensor in self._tensors(site).items():
            copy_members(site.with_members(tensor.detach()), site.state[f"weights/{name}"], restored)
        site.run.kept_steps[site.run.alive[restored]] = site.state["best step"].numpy()[restored]
