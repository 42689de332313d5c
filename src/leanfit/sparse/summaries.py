"""`leanfit.summary`: each layer's zeros, arithmetic, bytes and time."""

import time
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from leanfit.sparse.examples import answers
from leanfit.sparse.layers import FastLayer
from leanfit.sparse.rewriting import why_unsupported
from leanfit.sparse.speeding import SpedUp, speed_up

_RUNS = 5


class Summary:
    """Prints as a table. `done` and `skipped` count multiplications for the example; `bytes` is as saved."""

    def __init__(self, frame: pd.DataFrame, fast: SpedUp) -> None:
        self._frame, self.speed, self.max_error = frame, fast.speed, fast.max_error

    def to_frame(self) -> pd.DataFrame:
        return self._frame.copy()

    def __repr__(self) -> str:
        frame = self._frame
        totals = {name: frame[name].sum() for name in ("weights", "done", "skipped", "bytes", "milliseconds")}
        zeros = (frame.zeros * frame.weights).sum() / max(totals["weights"], 1)
        shown = pd.concat([frame, pd.DataFrame([{"layer": "total", "zeros": zeros, "runs": "", **totals}])])
        formats: dict[Any, Any] = dict.fromkeys(("weights", "done", "skipped", "bytes"), "{:,.0f}".format)
        formats |= {"zeros": "{:.1%}".format, "milliseconds": "{:.3f}".format}
        return (
            f"{shown.to_string(index=False, formatters=formats, na_rep='')}\n\n"
            f"{self.speed:.1f} times as fast as the original; outputs moved by {self.max_error:.1e} of their size."
        )


def _observe(
    fast: SpedUp, example: Any, layers: list[nn.Module]
) -> tuple[dict[nn.Module, float], dict[nn.Module, list[Any]]]:
    """Each layer's median milliseconds, and the input and output of each of its calls."""
    times: dict[nn.Module, np.ndarray] = defaultdict(lambda: np.zeros(_RUNS))
    calls: dict[nn.Module, list[Any]] = defaultdict(list)

    def before(layer: nn.Module, _: Any) -> None:
        times[layer][run] -= time.perf_counter()

    def after(layer: nn.Module, inputs: Any, output: Any) -> None:
        times[layer][run] += time.perf_counter()
        if (
            run == 0
            and inputs
            and isinstance(inputs[0], Tensor)
            and isinstance(output, Tensor)
            and not output.is_nested
        ):
            calls[layer].append((inputs[0].to("meta"), output.to("meta")))

    hooks = [
        hook for own in layers for hook in (own.register_forward_pre_hook(before), own.register_forward_hook(after))
    ]
    try:
        for run in range(_RUNS):  # noqa: B007
            answers(fast, example)
    finally:
        for hook in hooks:
            hook.remove()
    return {layer: 1000 * float(np.median(own)) for layer, own in times.items()}, calls


def _matrices(layer: nn.Module) -> dict[str, Tensor]:
    return {name: weight for name, weight in layer.named_parameters(recurse=False) if weight.ndim > 1}


def summary(model: nn.Module, example: Any) -> Summary:
    """What each layer of a sped-up model does with the example. An ordinary model is sped up first."""
    fast = model if isinstance(model, SpedUp) else speed_up(model, example)
    layers = {name: own for name, own in fast.inner.named_modules() if isinstance(own, FastLayer) or _matrices(own)}
    times, calls = _observe(fast, example, list(layers.values()))

    def stored(name: str) -> int:
        prefix = f"{name}." if name else ""
        return sum(
            fast.packed.bytes_of(own)
            for own in fast.packed.tensors
            if own.startswith(prefix) and not own.endswith(":gaps")
        )

    rows = []
    for name, layer in layers.items():
        if isinstance(layer, FastLayer):
            positions = [(layer.way_for(x), y.numel() // layer.chain.n_out) for x, y in calls[layer]]
            way = positions[0][0] if positions else "not called"
            total = sum(matrix.multiplications for matrix in layer.chain.matrices) or 1
            for own, matrix in zip(layer.names, layer.chain.matrices, strict=True):
                size = matrix.n_in * matrix.n_out
                done = sum(
                    count * (min(matrix.multiplications, size) if how.startswith("sparse") else size)
                    for how, count in positions
                )
                skipped = size * sum(count for _, count in positions) - done
                # Fused layers are timed as one, and share that time by their arithmetic.
                spent = times.get(layer, np.nan) * matrix.multiplications / total
                fused = ", fused" if len(layer.names) > 1 else ""
                rows.append((own, size, 1 - matrix.nonzeros / size, done, skipped, stored(own), spent, way + fused))
        else:
            weights = list(_matrices(layer).values())
            size = sum(own.numel() for own in weights)
            kept = sum(int(own.count_nonzero()) for own in weights)
            counted = isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d) and calls[layer]
            done = sum(size * y.numel() // len(weights[0]) for _, y in calls[layer]) if counted else np.nan
            reason = why_unsupported(layer) or "dense is faster, or the model's code needs it"
            rows.append(
                (
                    name,
                    size,
                    1 - kept / max(size, 1),
                    done,
                    0,
                    stored(name),
                    times.get(layer, np.nan),
                    f"left as it is: {reason}",
                )
            )
    columns = ["layer", "weights", "zeros", "done", "skipped", "bytes", "milliseconds", "runs"]
    return Summary(pd.DataFrame(rows, columns=columns), fast)
