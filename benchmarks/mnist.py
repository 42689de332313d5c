"""The classic results on MNIST, and what each part buys on 2,000 of its pictures. Errors are on its test set.

python benchmarks/mnist.py --data DIR [dropout] [pruning] [penalties] [parts]
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import race, run_chosen, timed
from parts import mlp
from sparse import dense_peers
from torch import nn

import leanfit
from leanfit import Dropout, Prune, Recipe, WeightDecay

LARGE, LENET = (784, 1024, 1024, 10), (784, 300, 100, 10)


class Mnist:
    def __init__(self, folder: Path) -> None:
        arrays = np.load(folder / "images/mnist.npz")
        self.train, self.test = (
            (torch.tensor(arrays[f"x_{part}"]).flatten(1) / 255, torch.tensor(arrays[f"y_{part}"]).long())
            for part in ("train", "test")
        )

    def error(self, model: nn.Module) -> str:
        with torch.no_grad():
            return f"{100 * (model(self.test[0]).argmax(1) != self.test[1]).float().mean():.2f}%"

    def trained(
        self,
        title: str,
        widths: tuple[int, ...],
        epochs: int,
        *parts: Any,
        model: nn.Module | None = None,
        lr: float = 2e-3,
    ) -> nn.Module:
        torch.manual_seed(0)
        model = model or mlp(widths)
        _, seconds = timed(
            partial(
                leanfit.fit,
                model,
                self.train,
                recipe=Recipe(*parts),
                epochs=epochs,
                lr=lr,
                batch_size=256,
                verbose=False,
            )
        )
        weights = torch.cat([weight.flatten() for weight in model.parameters() if weight.ndim > 1])
        print(
            f"{title:44} error {self.error(model)}, {(weights == 0).float().mean():.1%} zeros, {seconds:.0f} s",
            flush=True,
        )
        return model

    def speed(self, model: nn.Module, rows: int) -> str:
        x = self.test[0][:rows]
        with torch.no_grad():
            times = race(dense_peers(mlp(LARGE).eval(), x) | {"ours": partial(model, x)})
        return f"{min(times['torch'], times['onnxruntime']) / times['ours']:.1f}x dense on {rows} row(s)"


def dropout(data: Mnist) -> None:
    data.trained("large, plain, 30 epochs", LARGE, 30)
    data.trained("large, dropout and decay, 60 epochs", LARGE, 60, Dropout(0.5, 0.2), WeightDecay(0.1))


def pruning(data: Mnist) -> None:
    data.trained("LeNet-300-100 at 92%", LENET, 40, Dropout(0.0, 0.15), WeightDecay(0.1), Prune(0.92), lr=4e-3)
    model = data.trained("large at 90%", LARGE, 30, Dropout(0.2, 0.2), WeightDecay(0.1), Prune(0.9))
    fast = leanfit.speed_up(model, data.test[0][:256])
    print(f"  sped up: {data.speed(fast, 256)}, {data.speed(fast, 1)}")
    data.trained("narrow and dense, as many weights", (784, 189, 189, 10), 30, Dropout(0.2, 0.2), WeightDecay(0.1))


def penalties(data: Mnist) -> None:
    data.trained("large, L1 alone", LARGE, 15, leanfit.L1(1.5e-5))
    strength = leanfit.Ramp(6.5e-4, 5e-5)
    # Without the second, the last layer would grow to make up for many small neurons.
    both_sides = leanfit.GroupLasso(strength, on=["0", "2"]), leanfit.GroupLasso(strength, by="inputs", on="4")
    model = data.trained("large, GroupLasso alone", LARGE, 24, *both_sides)
    small = leanfit.shrink(model, data.test[0][:8])
    widths = small[0].out_features, small[2].out_features
    print(f"  shrunk to {widths}: {1 - sum(widths) / 2048:.1%} of the neurons gone, error {data.error(small)}")
    print(
        f"  as it is, {data.speed(small, 256)}; sped up, {data.speed(leanfit.speed_up(small, data.test[0][:256]), 256)}"
    )


def parts(data: Mnist) -> None:
    """Each part alone, on a 784-256-256-10 network that learns 2,000 pictures by heart."""
    x, y = data.train[0].view(-1, 1, 28, 28), data.train[1]
    test = data.test[0].view(-1, 1, 28, 28), data.test[1]
    tried = [
        *(leanfit.L1(5e-5), leanfit.L2(1e-3), WeightDecay(1.0), leanfit.GroupLasso(1e-3), leanfit.MaxNorm(1.0)),
        *(Dropout(0.5, 0.2), leanfit.DropConnect(0.5), leanfit.EarlyStopping(5), leanfit.WeightAverage(0.99)),
        *(
            leanfit.Noise(0.4),
            leanfit.Cutout(0.35),
            leanfit.LabelSmoothing(0.1, n_classes=10),
            leanfit.Mixup(0.4, n_classes=10),
        ),
        *(leanfit.CutMix(n_classes=10), Prune(0.9), leanfit.TopK(0.1)),
    ]
    print("| Part | Log loss | Gain (95% interval) |\n|---|---|---|")
    for part in tried:
        options = {"recipe": part, "epochs": 40, "lr": 3e-3, "test": test, "verbose": False}
        ledger = leanfit.ablate(
            lambda: nn.Sequential(nn.Flatten(), mlp((784, 256, 256, 10))),
            (x[:2000], y[:2000]),
            (x[2000:2500], y[2000:2500]),
            **options,
        )
        gain = ledger.to_frame().iloc[0]
        print(
            f"| `{part!r}` | {ledger.loss_with_all:.3f} | {gain.gain:.3f} ({gain.low:.3f} to {gain.high:.3f}) |",
            flush=True,
        )
    print(f"With none: {ledger.loss_with_none:.3f}")


if __name__ == "__main__":
    run_chosen([dropout, pruning, penalties, parts], __doc__, data=Mnist)
