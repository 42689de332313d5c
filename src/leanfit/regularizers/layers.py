"""What the parts know about kinds of layers: where their outputs lie, and which are never called."""

from collections.abc import Iterator

from torch import Tensor, nn

TRANSPOSED_CONVOLUTIONS = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, *TRANSPOSED_CONVOLUTIONS)


def owners(model: nn.Module, weight: Tensor) -> Iterator[tuple[str, nn.Module, str]]:
    """The path, the module and the attribute name of every place that holds `weight`."""
    for path, module in model.named_modules():
        for leaf, parameter in module._parameters.items():
            if parameter is weight:
                yield path, module, leaf


def stores_outputs_last(layer: nn.Module) -> bool:
    """True for Hugging Face's `Conv1D`, a linear layer, and for a layer that sets `outputs_last`."""
    return type(layer).__name__ == "Conv1D" or getattr(layer, "outputs_last", False)


def output_axis(model: nn.Module, weight: Tensor) -> int:
    """The axis of the layer's outputs in `weight`, not counting a member axis."""
    _, layer, _ = next(owners(model, weight))
    return int(stores_outputs_last(layer) or isinstance(layer, TRANSPOSED_CONVOLUTIONS))


def attention_projections(model: nn.Module) -> list[nn.Module]:
    """Attention reads these layers' weights without calling them, so their hooks never fire."""
    return [layer.out_proj for layer in model.modules() if isinstance(layer, nn.MultiheadAttention)]
