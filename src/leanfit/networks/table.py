"""The table network: K perceptrons with a learned scale on every input, stacked along a leading axis."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.networks.perceptron import Perceptrons
from leanfit.regularizers.dropout import DropsOwnInput


class MemberLinear(DropsOwnInput):
    """(members, rows, inputs) to (members, rows, outputs). `weight` is (members, inputs, outputs)."""

    def __init__(self, weight: Tensor, bias: Tensor, is_first: bool) -> None:
        super().__init__()
        self.weight, self.bias, self.is_first = nn.Parameter(weight), nn.Parameter(bias), is_first

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.input_masks is not None:
            x = x * self.input_masks.masks(x.shape[1:], x)
        return torch.baddbmm(self.bias[:, None], x, self.weight)


class TableNetwork(nn.Module):
    """Takes features as (views, rows, features), and gives (members, rows, outputs).

    A view is one fold's version of the features; most tables need only one. `views` says which each member
    reads. The activation is z·clip(½ + sharpness·z, 0, 1): smooth near zero, and ReLU as sharpness grows.
    """

    views: Tensor
    sharpness: Tensor

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.scale = nn.Parameter(tensors["scale"])
        self.register_buffer("views", tensors["views"])
        self.register_buffer("sharpness", tensors["sharpness"])
        depth = sum(name.endswith(".weight") for name in tensors)
        self.stack = [
            MemberLinear(tensors[f"layers.{i}.weight"], tensors[f"layers.{i}.bias"], i == 0) for i in range(depth)
        ]
        self.layers = nn.ModuleList(self.stack)
        size, shapes = len(self.scale), {"scale": self.widths[:1], "views": [], "sharpness": []}
        for i, (n_in, n_out) in enumerate(pairwise(self.widths)):
            shapes |= {f"layers.{i}.weight": [n_in, n_out], f"layers.{i}.bias": [n_out]}
        for name, tensor in tensors.items():  # The kernel reads by address, and trusts these.
            dtype = torch.int64 if name == "views" else torch.float32
            if tensor.shape != (size, *shapes[name]) or tensor.dtype != dtype or not (depth and tensor.numel()):
                raise ValueError(
                    f"{name} should be {dtype} of shape {(size, *shapes[name])}, got {tuple(tensor.shape)}."
                )

    @classmethod
    def initial(
        cls, seeds: Sequence[int], scale: np.ndarray, hidden: Sequence[int], output_bias: np.ndarray,
        views: np.ndarray, sharpness: np.ndarray,
    ) -> Self:  # fmt: skip
        """Random weights, each member's from its own seed. `scale` is (members, features)."""
        generators = [np.random.default_rng(seed) for seed in seeds]
        arrays = {"scale": scale, "sharpness": sharpness}
        for i, (n_in, n_out) in enumerate(pairwise([scale.shape[1], *hidden, output_bias.shape[1]])):
            is_last = i == len(hidden)
            bound = np.float32((0.1 if is_last else 1.7) / np.sqrt(n_in))
            arrays[f"layers.{i}.weight"] = bound * (
                2 * np.stack([g.random((n_in, n_out), np.float32) for g in generators]) - 1
            )
            arrays[f"layers.{i}.bias"] = output_bias if is_last else np.zeros((len(seeds), n_out))
        return cls.from_arrays(arrays, views)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], views: np.ndarray) -> Self:
        tensors = {name: torch.from_numpy(np.array(array, np.float32, order="C")) for name, array in arrays.items()}
        return cls({**tensors, "views": torch.from_numpy(np.array(views, np.int64))})

    def members(self, chosen: np.ndarray | slice, n_outputs: int | None = None) -> Self:
        """A copy on the CPU, in eval mode, with only the chosen members and their first outputs."""
        arrays = {name: tensor.cpu().numpy()[chosen] for name, tensor in self.state_dict().items()}
        for kind in ("weight", "bias"):
            arrays[f"layers.{len(self.stack) - 1}.{kind}"] = arrays[f"layers.{len(self.stack) - 1}.{kind}"][
                ..., :n_outputs
            ]
        return self.from_arrays(arrays, arrays.pop("views")).eval()

    def folded(self, member: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """One member's weights (inputs, outputs) and biases, with the input scale folded into the first."""
        (first, bias), *rest = [
            (own.weight[member].numpy(force=True), own.bias[member].numpy(force=True)) for own in self.stack
        ]
        return [(self.scale[member].numpy(force=True)[:, None] * first, bias), *rest]

    @property
    def widths(self) -> list[int]:
        return [self.scale.shape[1], *(layer.weight.shape[2] for layer in self.stack)]

    def forward(self, x: Tensor) -> Tensor:
        units = self.stack[0]((x if len(x) == 1 else x[self.views]) * self.scale[:, None])
        for layer in self.stack[1:]:
            units = layer(units * (0.5 + self.sharpness[:, None, None].to(units.dtype) * units).clamp(0, 1))
        return units

    def outputs(self, x: np.ndarray, wanted: np.ndarray | None = None, bf16: bool = False) -> np.ndarray:
        """`forward` without dropout or gradients. Rows where `wanted` (members, rows) is zero may be skipped."""
        if not self.scale.is_cpu:
            with torch.no_grad():
                return self(torch.from_numpy(x).to(self.scale.device)).cpu().numpy()
        return self.fused().outputs(x, wanted, bf16)

    def fused(self) -> Perceptrons:
        return Perceptrons(self.stack, self.widths, self.views.numpy(), self.sharpness.numpy(), self.scale)
