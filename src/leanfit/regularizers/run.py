"""`Run`: a recipe at work on one model. It holds all that changes in training."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from leanfit.errors import SettingError, TrainingError
from leanfit.regularizers.selection import unwrap
from leanfit.regularizers.site import Site, scramble
from leanfit.regularizers.stepping import Stepper, unwrap_optimizer

if TYPE_CHECKING:
    from leanfit.regularizers.base import Regularizer


@contextmanager
def evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Eval mode without gradients; afterwards each module is back in its own mode."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


class Run:
    """What `Recipe.attach` gives. Leaving its `with` block gives back a plain module with its final weights.

    Attributes:
        step: Optimiser steps taken. Steps that a gradient scaler skips do not count.
        stopped: For each member still training, whether a part asked it to stop at the last validation.
        kept_steps: Once a member has finished, the step that its final weights are from.
    """

    def __init__(
        self,
        parts: Mapping[str, Regularizer],
        model: nn.Module,
        optimizer: Any,
        steps: int | None,
        seed: int | None,
        member_seeds: Sequence[int] | None,
    ) -> None:
        if steps is not None and steps < 1:
            raise SettingError(f"steps must be 1 or more, got {steps}.")
        self.model, self.optimizer = unwrap(model), unwrap_optimizer(optimizer)
        self.steps, self.step = steps, 0
        self.stacked = member_seeds is not None
        self.size = 1 if member_seeds is None else len(member_seeds)
        self.alive = np.arange(self.size)
        self.stopped = np.zeros(self.size, bool)
        self.kept_steps = np.zeros(self.size, np.int64)
        self.hooked = False
        #: Under `torch.vmap`, the index of the member that is running.
        self.member: Tensor | None = None
        #: In a population, each member's weight for each row of the batch. Parts that mix rows lower them.
        self.row_weights: Tensor | None = None
        self.fused = True
        self._distributed = any(isinstance(module, nn.parallel.DistributedDataParallel) for module in model.modules())
        seed = zlib.crc32(torch.get_rng_state().numpy().tobytes()) if seed is None else seed
        self._seed_all(seed, [seed] if member_seeds is None else member_seeds)
        self.sites = [Site(name, part, self, position) for position, (name, part) in enumerate(parts.items())]
        self._by_rank = sorted(self.sites, key=lambda site: site.part.finish_rank)
        self.stepper = Stepper(self)
        self.needs = frozenset(self.stepper.uncalled)
        self._cleanups: ExitStack | None = None

    def _seed_all(self, seed: int, member_seeds: Sequence[int]) -> None:
        self._seeds = [int(seed), *map(int, member_seeds)]
        process = torch.distributed.get_rank() if self._distributed else 0
        self.shared_key, *keys = (scramble(scramble(own % 2**64) + process + 1) for own in self._seeds)
        self.member_keys = np.array(keys, np.uint64)[self.alive]

    def __enter__(self) -> Self:
        if self._cleanups is not None:
            raise TrainingError("This run has been used. Call recipe.attach again for a new one.")
        self._cleanups = ExitStack()
        try:
            for site in self.sites:
                site.part.start(site)
            self.stepper.connect()
        except BaseException:
            self._cleanups.close()
            raise
        self._forget_compiled_code()
        return self

    def __exit__(self, *_: object) -> None:
        assert self._cleanups is not None
        with self._cleanups:
            self.finish(np.ones(len(self.alive), bool))
        self._forget_compiled_code()

    def on_detach(self, cleanup: Callable[[], Any]) -> None:
        assert self._cleanups is not None
        self._cleanups.callback(cleanup)

    def _forget_compiled_code(self) -> None:
        # Code that torch.compile made earlier would not notice hooks coming or going.
        if self.hooked and "torch._dynamo" in sys.modules:
            torch._dynamo.reset_code_caches()

    def _attached_sites(self) -> list[Site]:
        if self._cleanups is None:
            raise TrainingError("The run has not started. Use it as `with recipe.attach(...) as run:`.")
        return self.sites

    @property
    def progress(self) -> float:
        """The fraction of `steps` taken."""
        return min(self.step / self.steps, 1.0) if self.steps else 0.0

    @property
    def should_stop(self) -> bool:
        return bool(self.stopped.all())

    def augment(self, batch: Any) -> Any:
        """The batch after every augmentation, in the form it came in. In eval mode it is unchanged."""
        self.stepper.uncalled.pop("augment", None)
        if self.model.training:
            for site in self._attached_sites():
                batch = site.part.augment(site, batch)
        return batch

    def penalty(self) -> Tensor:
        """The sum of the penalties that belong in the loss."""
        self.stepper.uncalled.pop("penalty", None)
        terms = [term.sum() for site in self._attached_sites() if (term := site.part.penalty(site)) is not None]
        return sum(terms[1:], terms[0]) if terms else torch.zeros(())

    def penalties(self) -> dict[str, float]:
        """Each penalty's value now, by the part's name."""
        with torch.no_grad():
            values = {site.name: site.part.measure(site) for site in self._attached_sites()}
        return {name: value.sum().item() for name, value in values.items() if value is not None}

    def masks(self) -> dict[str, Tensor]:
        """The masks of the latest training pass, by layer or parameter. Zero means dropped."""
        return {name: mask for site in self.sites for name, mask in site.masks.items()}

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """In this block the model is as it is validated: averaged, in eval mode, without gradients."""
        self._attached_sites()
        with evaluation_mode(self.model), ExitStack() as stack:
            # Autocast would go on using its copies of the weights that were there before.
            stack.callback(torch.clear_autocast_cache)
            for site in self._by_rank:
                stack.enter_context(site.part.evaluating(site))
            torch.clear_autocast_cache()
            yield

    def validate(self, measure: Callable[[], Any]) -> Any:
        """Call `measure()` on the averaged model in eval mode, let the parts see the value, and return it."""
        if not callable(measure):
            raise SettingError("run.validate takes a function, such as `lambda: loss(model(x), y)`, and calls it.")
        with self.evaluating():
            return self.record(measure())

    def record(self, value: Any) -> Any:
        """The second half of `validate`, for a value measured inside `evaluating`."""
        values = torch.as_tensor(value, dtype=torch.float64).detach().flatten()
        if len(values) != len(self.alive):
            raise SettingError(f"Validation must give {len(self.alive)} number(s), got {len(values)}. Take the mean.")
        if self._distributed:  # Every process must stop at the same step.
            values = values.to(next(self.model.parameters()).device) / torch.distributed.get_world_size()
            torch.distributed.all_reduce(values)
        numbers = values.cpu().numpy()
        self.stopped = np.zeros(len(self.alive), bool)
        for site in self.sites:
            if (stop := site.part.after_validation(site, numbers)) is not None:
                self.stopped |= stop
        return numbers if self.stacked else float(numbers[0])

    def settled(self) -> np.ndarray:
        """For each member still training, whether every part would let its weights be final as they are."""
        settled = np.ones(len(self.alive), bool)
        for site in self.sites:
            settled &= site.part.settled(site)
        return settled

    def take_step(self) -> None:
        """Step the optimiser, leanfit's own or any other."""
        self.stepper.take_step()

    def finish(self, members: np.ndarray) -> None:
        """Give the members that the boolean mask picks their final weights."""
        self.kept_steps[self.alive[members]] = self.step
        with torch.no_grad():
            for site in self._by_rank:
                site.part.finish(site, members)
        self.stepper.flush_tiny_values()

    def keep(self, members: np.ndarray) -> None:
        """Go on with only these members, after the model and the optimiser have been cut down to them."""
        self.alive = self.alive[members]
        self.stopped = self.stopped[members]
        self.member_keys = self.member_keys[members]
        for site in self.sites:
            site.state.update({name: tensor[torch.from_numpy(members)] for name, tensor in site.state.items()})
        self.stepper.plan()

    def state_dict(self) -> dict[str, Any]:
        """A copy of the run's state, to save beside the model's and the optimiser's before the run ends."""
        parts = {
            site.name: {"draws": site.draws, "state": {name: tensor.clone() for name, tensor in site.state.items()}}
            for site in self._attached_sites()
        }
        return {"step": self.step, "seeds": list(self._seeds), "stopped": self.stopped.tolist(), "parts": parts}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        def layout(state: Mapping[str, Tensor]) -> dict[str, Any]:
            return {name: tensor.shape for name, tensor in state.items()}

        theirs = {name: layout(part["state"]) for name, part in saved["parts"].items()}
        if theirs != {site.name: layout(site.state) for site in self._attached_sites()}:
            raise SettingError(f"The saved state is of another recipe or model. Its parts are {list(theirs)}.")
        self.step, self.stopped = saved["step"], np.array(saved["stopped"], bool)
        self._seed_all(saved["seeds"][0], saved["seeds"][1:])
        for site in self.sites:
            site.draws = saved["parts"][site.name]["draws"]
            for name, tensor in saved["parts"][site.name]["state"].items():
                site.state[name].copy_(tensor)

    def __repr__(self) -> str:
        lines = [f"Run at step {self.step}" + (f" of {self.steps}" if self.steps else "")]
        for site in self.sites:
            touched = [*site.parameters, *site.layers] or ["the batch" if "augment" in site.part.needs() else "the run"]
            lines += [f"  {site.part!r}", *(f"      {name or 'the model'}" for name in touched)]
        return "\n".join(lines)
