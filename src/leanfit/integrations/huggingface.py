"""A recipe for Hugging Face's `Trainer`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from leanfit.errors import ModelFileError, SettingError, did_you_mean, import_extra
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.recipe import Recipe
from leanfit.regularizers.run import Run

import_extra("accelerate", "huggingface")
import_extra("transformers", "huggingface")
from transformers import Trainer, TrainerCallback  # noqa: E402

_STATE_FILE, _SOFT_LABELS = "leanfit.pt", "leanfit_soft_labels"


class RecipeTrainer(Trainer):
    """A `Trainer` that applies a recipe. As a mixin: `class Mine(RecipeTrainer, Seq2SeqTrainer)`.

    Args:
        monitor: The evaluation metric that the parts see.

    Attributes:
        run: The run, while training goes on.
    """

    def __init__(self, *args: Any, recipe: Regularizer, monitor: str = "eval_loss", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.recipe, self.monitor = Recipe(recipe), monitor
        self.run: Run | None = None
        self._attached, self._resumed_from = ExitStack(), ""
        self._evaluating = False
        self.add_callback(_Bounds(self))

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self._resumed_from = ""
        with self._attached:
            return super().train(*args, **kwargs)

    def _attach(self) -> None:
        self._attached.close()  # The search for a batch size begins training more than once.
        run = self.recipe.attach(self.model_wrapped, self.optimizer, self.state.max_steps, seed=self.args.seed)
        self.run = self._attached.enter_context(run)
        self._attached.callback(setattr, self, "run", None)
        if self._resumed_from:
            saved = Path(self._resumed_from, _STATE_FILE)
            if not saved.exists():
                raise ModelFileError(f"{saved} is missing: the checkpoint was saved without a recipe.")
            run.load_state_dict(torch.load(saved, map_location="cpu", weights_only=True))

    def training_step(self, model: nn.Module, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        assert self.run is not None
        model.train()
        inputs = self._prepare_inputs(inputs)
        labels, inputs = inputs.get("labels"), self.run.augment(inputs)
        # Models take float labels for yes-or-no labels, and would silently change their loss.
        if isinstance(labels, Tensor) and inputs["labels"].ndim > labels.ndim and not self.compute_loss_func:
            if labels.ndim > 1:
                raise SettingError("Soft labels for each token need a compute_loss_func of your own.")
            inputs[_SOFT_LABELS], num_items_in_batch = inputs.pop("labels"), None
        # A pass of its own, once for each optimiser step, keeps the penalty out of the logged loss.
        penalty = self.run.penalty()
        if penalty.requires_grad and self.accelerator.sync_gradients:
            self.accelerator.backward(penalty * self.accelerator.gradient_accumulation_steps)
        return super().training_step(model, inputs, num_items_in_batch)

    def compute_loss(self, model: nn.Module, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if _SOFT_LABELS not in inputs:
            return super().compute_loss(model, inputs, *args, **kwargs)
        targets = inputs.pop(_SOFT_LABELS)
        return functional.cross_entropy(model(**inputs)["logits"], targets)

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        if self.run is None or self._evaluating:  # With several data sets, `evaluate` calls itself for each.
            return super().evaluate(*args, **kwargs)
        with self.run.evaluating(), ExitStack() as stack:
            self._evaluating = True
            stack.callback(setattr, self, "_evaluating", False)
            metrics = super().evaluate(*args, **kwargs)
            if self.monitor in metrics:
                self.run.record(metrics[self.monitor])
            elif kwargs.get("metric_key_prefix", "eval") == "eval":
                raise SettingError(
                    f"Evaluation gave no {self.monitor!r}. Set monitor=.{did_you_mean(self.monitor, metrics)}"
                )
        self.control.should_training_stop |= self.run.should_stop
        return metrics

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        super()._save_optimizer_and_scheduler(output_dir)
        if self.run is not None and self.args.should_save:
            torch.save(self.run.state_dict(), Path(output_dir, _STATE_FILE))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        self._resumed_from = checkpoint or ""


class _Bounds(TrainerCallback):
    """The optimiser and the number of steps exist only once training begins."""

    def __init__(self, trainer: RecipeTrainer) -> None:
        self._trainer = trainer

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self._trainer._attach()

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._trainer._attached.close()
