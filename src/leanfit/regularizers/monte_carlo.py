"""Predictions with the training noise left on, and their spread."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from leanfit.errors import SettingError
from leanfit.regularizers.base import Regularizer
from leanfit.regularizers.dropconnect import DropConnect
from leanfit.regularizers.dropout import Dropout
from leanfit.regularizers.recipe import Recipe
from leanfit.regularizers.run import evaluation_mode
from leanfit.regularizers.stochastic_depth import StochasticDepth


class Prediction(NamedTuple):
    """The mean and the standard deviation over the samples, each in the shape of one output."""

    mean: Tensor
    spread: Tensor


def _noise_of(recipe: Regularizer) -> Recipe:
    parts = [part for part in recipe.leaves() if isinstance(part, Dropout | DropConnect | StochasticDepth)]
    # The book's dropout has folded its factors into the weights by now, and inverted masks undo just that.
    return Recipe(*[replace(part, inverted=True) if isinstance(part, Dropout) else part for part in parts])


def monte_carlo(
    model: nn.Module, x: Any, *, samples: int = 32, recipe: Regularizer | None = None,
    transform: Callable[[Any], Tensor] | None = None, seed: int | None = None,
) -> Prediction:  # fmt: skip
    """Run the model `samples` times with dropout on and normalisation frozen. The model is left as it was.

    Args:
        x: The model's input; a tuple of its arguments; or a dict of its keyword arguments.
        recipe: For a model whose run has ended, the recipe whose masks to put back.
        transform: Turns each output into the tensor to average, such as `lambda logits: logits.softmax(-1)`.
        seed: Fixes the samples without touching PyTorch's random state.
    """
    if samples < 2:
        raise SettingError(f"A spread needs 2 samples or more, got {samples}.")
    args, kwargs = ((), x) if isinstance(x, Mapping) else (x if isinstance(x, tuple) else (x,), {})
    with evaluation_mode(model), ExitStack() as stack:
        if seed is not None:
            stack.enter_context(torch.random.fork_rng(devices=range(torch.cuda.device_count())))
            torch.manual_seed(seed)
        if recipe is not None:
            run = _noise_of(recipe).attach(model, None, steps=1, seed=int(torch.randint(2**62, ())))
            run.step = 1  # Schedules stand where training left them.
            stack.enter_context(run)
        for module in model.modules():
            module.training = not isinstance(module, nn.modules.batchnorm._NormBase)
        mean = squares = torch.zeros(())
        for count in range(1, samples + 1):  # Welford's sums hold one output in memory, not all.
            output = model(*args, **kwargs)
            output = output if transform is None else transform(output)
            if not isinstance(output, Tensor):
                raise SettingError(f"The model gave a {type(output).__name__}. Pick a tensor with transform=.")
            change = output.to(torch.promote_types(output.dtype, torch.float32)) - mean
            mean, squares = mean + change / count, squares + change.square() * (1 - 1 / count)
    if not squares.any():
        warnings.warn("Every sample was the same: the model has no dropout. Pass recipe=.", stacklevel=2)
    return Prediction(mean, (squares / (samples - 1)).sqrt())
