"""A recipe as a Lightning callback."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from leanfit.errors import SettingError, did_you_mean, import_extra
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.recipe import Recipe
from leanfit.regularizers.run import Run

import_extra("lightning.pytorch", "lightning")
from lightning.pytorch import Callback, LightningModule, Trainer  # noqa: E402


class RecipeCallback(Callback):
    """Applies a recipe during `Trainer.fit`, which leaves the module with its final weights.

    Args:
        monitor: The logged validation value that the parts see. None shows them none.
        seed: Fixes masks and augmentation.

    Attributes:
        run: The run, once training has started.
    """

    def __init__(self, recipe: Regularizer, monitor: str | None = "val_loss", seed: int | None = None) -> None:
        self.recipe, self.monitor, self.seed = Recipe(recipe), monitor, seed
        self.run: Run | None = None
        self._saved: dict[str, Any] = {}
        self._training: ExitStack | None = None
        self._validating: ExitStack | None = None
        self._asked_to_stop = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if len(trainer.optimizers) != 1 or not pl_module.automatic_optimization:
            raise SettingError("RecipeCallback needs automatic optimisation. Use recipe.attach in your module.")
        steps, strategy = trainer.estimated_stepping_batches, trainer.strategy
        assert strategy.model is not None
        self.run = run = self.recipe.attach(
            strategy.model, trainer.optimizers[0], int(steps) if 0 < steps < math.inf else None, seed=self.seed
        )
        self._training, self._asked_to_stop = ExitStack(), False
        self._training.enter_context(run)
        if self._saved:
            run.load_state_dict(self._saved)
            self._saved = {}
        # No hook can replace the batch or the loss, and wrapping the module's step would break its copies.
        vars(strategy)["training_step"] = partial(_training_step, run, strategy.training_step)
        self._training.callback(vars(strategy).pop, "training_step")

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.run is not None and self._training is not None:
            self._validating = ExitStack()
            self._validating.enter_context(self.run.evaluating())

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.run is None or self._validating is None:
            return
        with self._validating:
            self._validating, logged = None, trainer.callback_metrics
            if self.monitor is None:
                return
            if self.monitor not in logged:
                hint = did_you_mean(self.monitor, logged)
                raise SettingError(f"Validation logged no {self.monitor!r}. Set monitor=.{hint}")
            self.run.record(logged[self.monitor])
        # Take a request back too: Lightning would hold on to one made before `min_epochs`.
        if self.run.should_stop or self._asked_to_stop:
            trainer.should_stop = self._asked_to_stop = self.run.should_stop

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for stack in (self._validating, self._training):
            if stack is not None:
                stack.close()
        self._validating = self._training = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def state_dict(self) -> dict[str, Any]:
        return self._saved if self.run is None else self.run.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = state_dict


def _training_step(run: Run, step: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
    output = step(run.augment(batch), *args, **kwargs)
    penalty = run.penalty()
    if output is None:  # The module skips this batch.
        return None
    return {**output, "loss": output["loss"] + penalty} if isinstance(output, Mapping) else output + penalty
