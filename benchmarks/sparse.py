"""Sparse models beside dense ones: whole calls from tensor in to tensor out, on the same cores.

python benchmarks/sparse.py [mlp] [minilm] [resnet] [sweep]
"""

import copy
import io
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import scipy.sparse
import torch
from common import race, run_chosen
from parts import mlp as make_mlp
from torch import nn

import leanfit
from leanfit.hardware import cores

WIDTHS = (784, 1024, 1024, 10)


def on_onnx_runtime(model: nn.Module, x: torch.Tensor) -> Callable[[], torch.Tensor]:
    file, options = io.BytesIO(), onnxruntime.SessionOptions()
    torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


def dense_peers(model: nn.Module, x: torch.Tensor) -> dict[str, Callable[[], Any]]:
    return {"torch": partial(model, x), "onnxruntime": on_onnx_runtime(model, x)}


def in_low_precision(model: nn.Module, x: Any) -> dict[str, Callable[[], Any]]:
    rough = copy.deepcopy(model).bfloat16()
    int8 = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    if isinstance(x, dict):
        return {"dense bf16": partial(rough, **x), "dense int8": partial(int8, **x)}
    return {"dense bf16": lambda: rough(x.bfloat16()).float(), "dense int8": partial(int8, x)}


def csr_peers(model: nn.Sequential, x: torch.Tensor) -> dict[str, Callable[[], Any]]:
    layers = [(layer.weight.detach(), layer.bias.detach()[:, None]) for layer in model if isinstance(layer, nn.Linear)]

    def run(sparse_layers: list, h: Any) -> Any:
        for depth, (weight, bias) in enumerate(sparse_layers):
            h = weight @ (h.clip(min=0) if depth else h) + bias
        return h.T

    for_torch = [(weight.to_sparse_csr(), bias) for weight, bias in layers]
    for_scipy = [(scipy.sparse.csr_array(weight.numpy()), bias.numpy()) for weight, bias in layers]
    return {"torch CSR": lambda: run(for_torch, x.T.contiguous()), "SciPy CSR": lambda: run(for_scipy, x.numpy().T)}


def pruned(model: nn.Module, sparsity: float = 0.9, pattern: Any = "weight", on: Any = None) -> nn.Module:
    model = copy.deepcopy(model).eval()
    leanfit.prune(model, sparsity, pattern, on=on)
    return model


def ours(models: dict[str, nn.Module], x: Any, auto: bool = False) -> dict[str, Callable[[], Any]]:
    fast = {name: leanfit.speed_up(model, x, "auto" if auto else "float32") for name, model in models.items()}
    return {
        name + ", auto" * auto: partial(own, **x) if isinstance(x, dict) else partial(own, x)
        for name, own in fast.items()
    }


def show(title: str, contenders: dict[str, Callable[[], Any]]) -> None:
    times = race(contenders)
    dense = min(times[name] for name in ("torch", "onnxruntime") if name in times)
    print(
        title,
        *(f"  {name:18}{1000 * own:10.3f} ms{dense / own:8.2f}x dense" for name, own in times.items()),
        sep="\n",
        flush=True,
    )


def mlp() -> None:
    dense = make_mlp(WIDTHS).eval()
    sparse = {"single weights": pruned(dense), "blocks": pruned(dense, pattern="block")}
    narrow = make_mlp((784, 189, 189, 10)).eval()
    for rows in (256, 1):
        x = torch.randn(rows, WIDTHS[0])
        peers = dense_peers(dense, x) | in_low_precision(dense, x) | csr_peers(sparse["single weights"], x)
        show(f"{WIDTHS}, {rows} row(s)", peers | {"narrow dense": on_onnx_runtime(narrow, x)} | ours(sparse, x))
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "sparse"), Path(folder, "dense")
        leanfit.save_sparse(sparse["single weights"], paths[0])
        torch.save(dense.state_dict(), paths[1])
        print(f"file size: 1/{paths[1].stat().st_size / paths[0].stat().st_size:.1f} of dense")


def minilm() -> None:
    from transformers import AutoModel

    dense = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    x = {"input_ids": torch.randint(1000, 30_000, (8, 128)), "attention_mask": torch.ones(8, 128, dtype=torch.long)}
    sparse = {"single weights": pruned(dense, on="encoder")}
    show(
        "all-MiniLM-L6-v2, 8 x 128 tokens",
        {"torch": partial(dense, **x)} | in_low_precision(dense, x) | ours(sparse, x) | ours(sparse, x, auto=True),
    )


class Block(nn.Module):
    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        stride = n_out // n_in
        self.path = nn.Sequential(*convolution(n_in, n_out, 3, stride), nn.ReLU(), *convolution(n_out, n_out, 3, 1))
        self.shortcut = nn.Sequential(*convolution(n_in, n_out, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.shortcut(x) + self.path(x))


def convolution(n_in: int, n_out: int, size: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(n_in, n_out, size, stride, size // 2, bias=False), nn.BatchNorm2d(n_out)]


def resnet() -> None:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [*convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    dense = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head).eval()
    x = torch.randn(8, 3, 224, 224)
    # Every layer at 90%: a shared budget would spare the small early layers, which do most of the arithmetic.
    every_layer = {name: 0.9 for name, layer in dense.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)}
    sparse = {"each layer at 90%": pruned(dense, every_layer), "shared budget": pruned(dense)}
    rough = copy.deepcopy(dense).to(torch.bfloat16, memory_format=torch.channels_last)
    peers = dense_peers(dense, x) | {
        "dense bf16": lambda: rough(x.to(torch.bfloat16, memory_format=torch.channels_last))
    }
    show("ResNet-18's shape, 8 images of 224 x 224", peers | ours(sparse, x))


def sweep() -> None:
    from matplotlib.figure import Figure

    sparsities = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
    widths = (64, 256, 1024, 4096)
    batches = (1, 8, 64, 512, 4096)
    gains = np.zeros((len(widths), len(batches), len(sparsities)))
    for i, width in enumerate(widths):
        dense = make_mlp((width, width, width)).eval()
        inputs = [torch.randn(rows, width) for rows in batches]
        fast = {own: leanfit.speed_up(pruned(dense, own), inputs[2]) for own in sparsities}
        for j, x in enumerate(inputs):
            times = race(
                dense_peers(dense, x) | {own: partial(model, x) for own, model in fast.items()},
                rounds=3 if x.numel() < 1e7 else 1,
                seconds=0.01,
            )
            gains[i, j] = [min(times["torch"], times["onnxruntime"]) / times[own] for own in sparsities]
            print(
                f"width {width:5} rows {batches[j]:5}",
                gains[i, j].round(2),
                f"over PyTorch alone, at worst {times['torch'] / max(times[own] for own in sparsities):.2f}",
                flush=True,
            )
    figure = Figure(figsize=(11, 3.3), layout="constrained")
    for axes, width, own in zip(figure.subplots(1, len(widths), sharey=True), widths, gains, strict=True):
        axes.plot(
            [f"{100 * sparsity:.0f}" for sparsity in sparsities],
            own.T,
            "o-",
            markersize=3,
            label=[f"{rows:,} rows" for rows in batches],
        )
        axes.axhline(1, color="grey", linewidth=0.8)
        axes.set(title=f"width {width:,}", xlabel="zeros, %", yscale="log")
        axes.set_yticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
    figure.axes[0].set(ylabel="times as fast as dense")
    figure.axes[0].legend(frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs/images/sweep.png", dpi=100)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The peers announce their own deprecations.
    torch.manual_seed(0)
    with torch.no_grad():
        run_chosen([mlp, minilm, resnet, sweep], __doc__, "onnxruntime")
