"""leanfit's own optimiser: Adam, and Muon for matrices, with a learning rate for each member."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leanfit.kernels.muon import NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS, TINY, muon_scratch_floats
from leanfit.kernels.update import ADAM, MUON
from leanfit.regularizers.feeding import fed
from leanfit.regularizers.step_size import learning_rate
from leanfit.regularizers.update import Edit, Instruction, Stage

_DEFAULTS: dict[str, dict[str, Any]] = {
    "adam": {"betas": (0.9, 0.999), "eps": 1e-8},
    "muon": {"beta": 0.9, "renew_every": 16, "gram_share": 0.25, "bf16": False},
}


def _matrices(weight: Tensor) -> Tensor:
    """A stack of matrices. A convolution is one, with a row for each output."""
    return weight if weight.ndim == 3 else weight.reshape(1, len(weight), -1)


def _gram_share(group: dict[str, Any], step: int) -> float:
    every = group["renew_every"]
    # The first gradients change fastest, so the gaps double until they reach their full length.
    due = step % every == 0 or (step < every and step & (step - 1) == 0)
    return 1.0 if step == 1 else group["gram_share"] * due


class Optimizer:
    """A `Run` steps this, and fuses the step with the recipe's edits into one pass over the weights.

    It has the `param_groups` and `state` of a `torch.optim` optimiser without being one: making one of those
    imports PyTorch's compiler, which takes longer than a small table's whole fit.

    Args:
        groups: Each has "params", "method" ("adam" or "muon"), "lr" and optionally "member_rates", an array
            of factors. Muon takes (members, inputs, outputs), or one convolution's weight. It renews its
            whitening matrix every "renew_every" steps, from a Gram matrix in which the newest has the share
            "gram_share"; with both at 1 it is Muon as published.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        self.param_groups = [
            {**_DEFAULTS[group["method"]], **group, "params": list(group["params"])} for group in groups
        ]
        self.state: dict[Tensor, dict[str, Any]] = {}
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight] = {"step": 0}
                if group["method"] == "adam":
                    state.update(exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
                else:
                    square = (len(_matrices(weight)), *[min(_matrices(weight).shape[1:])] * 2)
                    state.update(
                        momentum=torch.zeros_like(weight), gram=weight.new_zeros(square), root=weight.new_zeros(square)
                    )

    def edits(self) -> list[Edit]:
        kinds = {"adam": _AdamStep, "muon": _MuonStep}
        return [kinds[group["method"]](w, group, self.state[w]) for group in self.param_groups for w in group["params"]]

    def advance(self) -> None:
        for weight, state in self.state.items():
            state["step"] += weight.grad is not None

    def next_form(self) -> tuple[float, ...]:
        """What sets the next step's operations apart from other steps': whether Muon renews its matrix."""
        muons = [group for group in self.param_groups if group["method"] == "muon"]
        return tuple(_gram_share(group, self.state[group["params"][0]]["step"] + 1) for group in muons)

    def zero_grad(self) -> None:
        for weight in self.state:
            weight.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"state": list(self.state.values())}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for state, theirs in zip(self.state.values(), saved["state"], strict=True):
            state.update({name: value.to(state[name]) if name != "step" else value for name, value in theirs.items()})


class _Step(Edit):
    stage = Stage.STEP

    def __init__(self, weight: Tensor, group: dict[str, Any], state: dict[str, Any]) -> None:
        self.weight, self.group, self.state = weight, group, state


class _AdamStep(_Step):
    def apply(self) -> None:
        if self.weight.grad is None:
            return
        (beta1, beta2), epsilon, gradient = self.group["betas"], self.group["eps"], self.weight.grad.to_dense()
        mean, square = self.state["exp_avg"].lerp_(gradient, 1 - beta1), self.state["exp_avg_sq"]
        square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        root = (square * fed(lambda: 1 / (1 - beta2 ** self.state["step"]), square)).sqrt_().add_(epsilon)
        rate = fed(lambda: learning_rate(self.group) / (1 - beta1 ** self.state["step"]), mean)
        self.weight.addcdiv_(rate * mean, root, value=-1)

    def instruction(self) -> Instruction | None:
        if self.weight.grad is None:
            return None
        tensors = [self.weight.grad, self.state["exp_avg"], self.state["exp_avg_sq"]]
        return Instruction(
            ADAM, learning_rate(self.group), tensors, (*self.group["betas"], self.group["eps"], self.state["step"])
        )


def inverse_root(gram: Tensor) -> Tensor:
    """Roughly gram^(−½), for Gram matrices of trace 1 or less, by Muon's Newton-Schulz polynomial."""
    a, b, c = NEWTON_SCHULZ
    root = identity = torch.eye(gram.shape[-1], device=gram.device)
    for _ in range(NEWTON_SCHULZ_STEPS):
        factor = a * identity + b * gram + c * gram @ gram
        root, gram = root @ factor, factor @ gram @ factor
    return root


class _MuonStep(_Step):
    def __init__(self, weight: Tensor, group: dict[str, Any], state: dict[str, Any]) -> None:
        super().__init__(weight, group, state)
        self._shape = _matrices(weight).shape[1:]
        self.scratch_floats = muon_scratch_floats(*self._shape)
        # A step is sized by the matrix's columns, which for a convolution are not its outputs.
        self._factor = 1.0 if weight.ndim == 3 else (self._shape[0] / self._shape[1]) ** 0.5

    def _gram_share(self) -> float:
        return _gram_share(self.group, self.state["step"])

    def apply(self) -> None:
        gradient, beta = self.weight.grad, self.group["beta"]
        assert gradient is not None
        ahead = _matrices(gradient + beta * self.state["momentum"].mul_(beta).add_(gradient))
        tall = ahead.shape[1] >= ahead.shape[2]
        if share := self._gram_share():
            gram = ahead.mT @ ahead if tall else ahead @ ahead.mT
            self.state["gram"].lerp_(gram / (ahead.square().sum((1, 2), keepdim=True) + TINY), share)
            self.state["root"].copy_(inverse_root(self.state["gram"]))
        direction = ahead @ self.state["root"] if tall else self.state["root"] @ ahead
        # As large as an orthogonal matrix times √max(1, outputs / inputs).
        size = (ahead.shape[2] / (direction.square().sum((1, 2), keepdim=True) + TINY)).sqrt()
        step = fed(lambda: self._factor * learning_rate(self.group), size) * size * direction
        self.weight -= step.view_as(self.weight)

    def instruction(self) -> Instruction:
        assert self.weight.grad is not None
        tensors = [self.weight.grad, self.state["momentum"], self.state["gram"], self.state["root"]]
        numbers = (*self._shape, self.group["beta"], self._gram_share(), self.group["bf16"])
        return Instruction(MUON, self._factor * learning_rate(self.group), tensors, numbers)


def keep_members(optimizer: Any, members: np.ndarray) -> None:
    """Cut any optimiser's state down to the members that the boolean mask picks, before its parameters are."""
    for weight, state in optimizer.state.items():
        for name, value in state.items():
            if isinstance(value, Tensor) and value.ndim == weight.ndim:
                state[name] = value[torch.from_numpy(members)]
    for group in optimizer.param_groups:
        if "member_rates" in group:
            group["member_rates"] = group["member_rates"][members]
