"""The textbook bag: a network, an SVM and a decision tree learn to recognise cats, and a combiner joins them.

    python examples/cats.py FOLDER [BACKBONE]

FOLDER has train/ and test/, each with a folder for every class, one of them named "cat". CIFAR-10 is often kept so.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import leanfit


def cats_and_others(folder: Path) -> tuple[list[Path], list[str]]:
    """All the cats, and as many other pictures."""
    paths = sorted(folder.glob("*/[!.]*"))
    cats, others = ([path for path in paths if (path.parent.name == "cat") is wanted] for wanted in (True, False))
    others = np.random.default_rng(0).permutation(others)[: len(cats)].tolist()
    return cats + others, ["cat"] * len(cats) + ["not a cat"] * len(others)


def main(folder: str, backbone: str | None = None) -> None:
    train, test = (cats_and_others(Path(folder, part)) for part in ("train", "test"))
    for combine in ("mean", "selector"):
        bag = leanfit.LeanImageClassifier(
            members=["net", "svm", "tree"], combine=combine, backbone=backbone, effort="fast", random_state=0
        ).fit(*train)
        print(f"\nWith the {combine}: {bag.score(*test):.1%} right on {len(test[0]):,} unseen pictures")
        shares = pd.DataFrame(bag.learner_.members_).groupby("model", sort=False).weight.sum()
        print("Shares of the answers:", ", ".join(f"{name} {share:.0%}" for name, share in shares.items()))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
