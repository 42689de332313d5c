"""What the ledgers say over the real tables. A gain is a share of the loss with every regularizer."""

from pathlib import Path

import pandas as pd
from common import run_chosen, splits

import leanfit


def shares(ledger: leanfit.Ledger) -> pd.DataFrame:
    frame = ledger.to_frame().set_index("regularizer")
    return frame[["gain", "low", "high"]] / ledger.loss_with_all


def tables(data: Path) -> None:
    frames = []
    for split in splits(data / "tables", most=1):
        model = (leanfit.LeanRegressor if split.is_regression else leanfit.LeanClassifier)(random_state=0)
        frames.append(shares(model.ablate(split.X, split.y)).assign(small=len(split.X) < 2500))
    used = pd.concat(frames).query("low != high").eval("helped = low > 0 \n hurt = high < 0")
    counts = {"tables": ("gain", "size"), "helped": ("helped", "sum"), "hurt": ("hurt", "sum")}
    print(used.groupby(["small", "regularizer"]).agg(**counts, median=("gain", "median")).round(3))


if __name__ == "__main__":
    run_chosen([tables], __doc__, data=Path)
