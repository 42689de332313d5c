"""Joining a run to its optimiser, so that each step that is really taken brings the parts' edits with it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.errors import TrainingError
from leanfit.regularizers.update import Stage, Update

if TYPE_CHECKING:
    from leanfit.regularizers.run import Run

_FLUSH_EVERY, _NEARLY_DENORMAL = 100, 1e-30
_ADVICE = {"penalty": "Add `run.penalty()` to the loss", "augment": "Pass each batch through `run.augment`"}


def unwrap_optimizer(optimizer: Any) -> Any:
    """The optimiser inside Accelerate's or Lightning's wrapper, which takes no hooks."""
    inner = getattr(optimizer, "optimizer", None)
    return unwrap_optimizer(inner) if isinstance(inner, torch.optim.Optimizer) else optimizer


class Stepper:
    """leanfit's own optimiser is a set of edits, which join the parts' in one pass. Any other gets hooks.

    Attributes:
        uncalled: Each call that the loop has yet to make, and a part that needs it.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self.uncalled = {call: site.name for site in run.sites for call in site.part.needs()}
        self._by_edits = hasattr(run.optimizer, "edits")
        self._stepping = False

    def connect(self) -> None:
        run = self._run
        self.plan()
        if run.optimizer is not None and not self._by_edits:
            run.on_detach(run.optimizer.register_step_pre_hook(self._before_torch_step).remove)
            run.on_detach(run.optimizer.register_step_post_hook(self._after_step).remove)

    def plan(self) -> None:
        run = self._run
        edits = [edit for site in run.sites for edit in site.part.edits(site)]
        if self._by_edits:
            early, late = [], [*edits, *run.optimizer.edits()]
        else:
            early = [edit for edit in edits if edit.stage < Stage.STEP]
            late = [edit for edit in edits if edit.stage > Stage.STEP]
        self._early, self._late = (Update(chosen, len(run.alive), run.fused) for chosen in (early, late))

    def take_step(self) -> None:
        if self._by_edits:
            self.begin()
            self.edit()
            self.end()
        else:
            self._run.optimizer.step()

    def begin(self) -> None:
        """With leanfit's optimiser, a step is `begin`, `edit` and `end`. Only `edit` touches the weights."""
        self._run.optimizer.advance()
        self._before_step()

    def edit(self) -> None:
        self._late()

    def _before_torch_step(self, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if closure is None:
            return self._before_step()

        def closure_then_edits() -> Any:  # The gradient must be taken before any weight is edited.
            loss = closure()
            self._before_step()
            return loss

        return args[:1], {**kwargs, "closure": closure_then_edits}

    def _before_step(self) -> None:
        for call, name in self.uncalled.items():
            raise TrainingError(f"{name} would do nothing: the loop never called run.{call}. {_ADVICE[call]}.")
        # LBFGS calls its closure many times a step, and a subclass's `super().step()` fires the hooks again.
        # A gradient scaler leaves it to a fused optimiser to skip a step, and the hooks fire all the same.
        if not self._stepping and not getattr(self._run.optimizer, "found_inf", None):
            self._stepping = True
            self._early()

    def _after_step(self, *_: Any) -> None:
        if self._stepping:
            self.edit()
            self.end()

    def end(self) -> None:
        run, self._stepping = self._run, False
        run.step += 1
        for site in run.sites:
            site.part.after_step(site)
        if run.step % _FLUSH_EVERY == 0:
            self.flush_tiny_values()

    def flush_tiny_values(self) -> None:
        """Decay ends in denormals, which slow a CPU severalfold."""
        run = self._run
        if run.optimizer is None:
            return
        states = (*run.optimizer.state.values(), *(site.state for site in run.sites))
        for tensor in (*run.model.parameters(), *(value for state in states for value in state.values())):
            plain = type(tensor) in (Tensor, nn.Parameter) and not tensor.is_sparse
            if plain and tensor.is_cpu and tensor.dtype is torch.float32:
                # NumPy, because PyTorch's threads would then spin beside ours.
                values = tensor.detach().numpy()
                values *= ~(np.abs(values) < _NEARLY_DENORMAL)
