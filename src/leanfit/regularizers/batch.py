"""Finding the inputs and targets in a batch, and giving the batch back in the form it came in."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from leanfit.errors import DataError, SettingError
from leanfit.regularizers.base import Regularizer

_USUAL_KEYS = {
    "inputs": ("x", "inputs", "input", "features", "image", "images", "pixel_values", "inputs_embeds"),
    "targets": ("y", "targets", "target", "labels", "label"),
}


@dataclass(frozen=True, repr=False)
class BatchPart(Regularizer):
    """A part that changes the batch, which all members share.

    Args:
        inputs: The position or key of the inputs. By default 0, or a usual key such as "x" or "pixel_values".
        targets: The position or key of the targets. By default 1, or a usual key such as "y" or "labels".
    """

    inputs: int | str | None = field(default=None, kw_only=True)
    targets: int | str | None = field(default=None, kw_only=True)

    def replayable(self) -> bool:
        return True

    def stackable(self) -> bool:
        return True

    def _key(self, batch: Any, role: str) -> Any:
        key = getattr(self, role)
        if isinstance(batch, Mapping):
            known = list(batch)
            if key is None:
                key = next((usual for usual in _USUAL_KEYS[role] if usual in batch), None)
        else:
            known = list(range(len(batch))) if isinstance(batch, tuple | list) else []
            key = int(role == "targets") if key is None else key
        if key not in known or not isinstance(batch[key], Tensor):
            raise DataError(
                f"{type(self).__name__} found no tensor of {role} in a {type(batch).__name__} with the "
                f"entries {known}. Name the entry with {role}=."
            )
        return key

    def read(self, batch: Any, role: str) -> Tensor:
        """The batch's "inputs" or "targets". A bare tensor is all inputs."""
        return batch if isinstance(batch, Tensor) and role == "inputs" else batch[self._key(batch, role)]

    def find(self, batch: Any, role: str) -> Tensor | None:
        """As `read`, for an entry that the batch may lack."""
        try:
            return self.read(batch, role)
        except DataError:
            return None

    def write(self, batch: Any, **by_role: Tensor) -> Any:
        """A copy of the batch with other `inputs` or `targets`."""
        if isinstance(batch, Tensor):
            return by_role["inputs"]
        changed: Any = list(batch) if isinstance(batch, tuple) else copy(batch)
        for role, tensor in by_role.items():
            changed[self._key(batch, role)] = tensor
        return getattr(batch, "_make", tuple)(changed) if isinstance(batch, tuple) else changed


def require_floats(x: Tensor, method: str) -> None:
    if not x.is_floating_point():
        raise DataError(f"{method} needs floating-point inputs, got {x.dtype}: codes cannot be blended.")


def check_classes(n_classes: int | None) -> None:
    if n_classes is not None and n_classes < 2:
        raise SettingError(f"n_classes must be 2 or more, got {n_classes}.")


def soft_targets(y: Tensor, n_classes: int | None) -> Tensor:
    """Class numbers as probabilities along axis 1, all zero for a negative one. Floats pass through."""
    if y.is_floating_point():
        return y
    if y.dtype is torch.bool:
        return y.float()
    if n_classes is None:
        raise DataError("The targets are whole numbers. Give n_classes= for classes, or make them floats.")
    if y.is_cpu and y.numel() and y.max() >= n_classes:
        raise DataError(f"The targets hold class {y.max().item()}, but n_classes is {n_classes}.")
    hot = functional.one_hot(y.long().clamp(min=0), n_classes) * (y >= 0)[..., None]
    return hot.movedim(-1, 1).float()


def along_rows(values: Tensor, like: Tensor) -> Tensor:
    """Shape one number per row so that it multiplies `like`."""
    return values.to(like.device, like.dtype).view(-1, *[1] * (like.ndim - 1))


def random_boxes(x: Tensor, sides: Tensor | float, generator: torch.Generator | None) -> Tensor:
    """(rows, 1, *space), true in a box at a random centre, whose sides are a fraction of the picture's."""
    if x.ndim < 3:
        raise DataError(f"Expected (rows, channels, height, width) or the like, got shape {tuple(x.shape)}.")
    inside = torch.ones(len(x), 1, dtype=torch.bool, device=x.device)
    for axis, length in enumerate(x.shape[2:]):
        width = (torch.as_tensor(sides, device=x.device) * length).round().long().view(-1, 1)
        start = torch.randint(length, (len(x), 1), generator=generator, device=x.device) - width // 2
        places = torch.arange(length, device=x.device)
        covered = (places >= start) & (places < start + width)
        inside = inside[..., None] & covered.view(len(x), 1, *[1] * axis, length)
    return inside
