"""A pretrained ResNet, fine-tuned on a small CIFAR-10 and pruned: its accuracy beside its speed.

python benchmarks/pretrained.py --data DIR [--model microsoft/resnet-18] [--sparsities 0.8,0.9]
"""

import argparse
import copy
import tarfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import describe_machine, race
from PIL import Image
from sparse import dense_peers
from torch import nn
from transformers import AutoModel

import leanfit

SIDE = 64


class Classifier(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.backbone = AutoModel.from_pretrained(name)
        self.head = nn.Linear(self.backbone.config.hidden_sizes[-1], 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.backbone(x).pooler_output.flatten(1))


def pictures(archive: Path, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    with tarfile.open(archive) as tar:
        found = [
            (
                np.array(Image.open(tar.extractfile(entry)).convert("RGB").resize((SIDE, SIDE))),
                Path(entry.name).parent.name,
            )
            for entry in tar
            if entry.isfile() and f"{part}/" in entry.name
        ]
    x = torch.tensor(np.stack([picture for picture, _ in found])).permute(0, 3, 1, 2).contiguous()
    return (x / 255 - 0.45) / 0.225, torch.tensor(np.unique([label for _, label in found], return_inverse=True)[1])


def flip(batch: tuple[torch.Tensor, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    x, y = batch
    return torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x.flip(3), x).contiguous(memory_format=torch.channels_last), y


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="microsoft/resnet-18")
    parser.add_argument("--sparsities", default="0.8,0.9")
    parser.add_argument("--epochs", type=int, default=4)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    describe_machine("transformers")
    train, (x, y) = (pictures(args.data / "images/cifar10-small.tar.gz", part) for part in ("train", "test"))
    start = Classifier(args.model)
    peers = dense_peers(start.eval(), x[:32])
    for sparsity in [0.0, *map(float, args.sparsities.split(","))]:
        model = copy.deepcopy(start)
        recipe = leanfit.Recipe(flip, *[leanfit.Prune(sparsity, until=0.5)] * bool(sparsity))
        leanfit.fit(model, train, recipe=recipe, epochs=args.epochs, lr=5e-4, batch_size=100, verbose=False)
        with torch.no_grad():
            fast = leanfit.speed_up(model, x[:32])
            accuracy = (torch.cat([fast(part) for part in x.split(100)]).argmax(1) == y).float().mean()
            times = race(peers | {"ours": partial(fast, x[:32])}, 3)
        over = ", ".join(f"{times[name] / times['ours']:.1f}x {name}" for name in peers)
        print(f"{sparsity:.0%} zeros: accuracy {100 * accuracy:.1f}%; on 32 pictures {over}", flush=True)


if __name__ == "__main__":
    main()
