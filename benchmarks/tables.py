"""Test loss and fit time on real tables, over default CatBoost's in the same run.

python benchmarks/tables.py --data DIR [--models default,fast,thorough,float32,realmlp,mixed,...]
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd
from common import Split, catboost_for, describe_machine, for_catboost, geometric_mean, splits, timed

import leanfit

LEANFIT: dict[str, dict[str, Any]] = {
    "default": {},
    "fast": {"effort": "fast"},
    "thorough": {"effort": "thorough"},
    "float32": {"precision": "float32"},
    **{name: {name: "auto"} for name in ("noise", "mixup", "swap")},
}
BAGS = {"mixed": "greedy", "mixed-mean": "mean", "mixed-selector": "selector"}


def realmlp_for(split: Split) -> Any:
    import pytabkit

    if split.is_regression:
        return pytabkit.RealMLP_TD_Regressor(device="cpu", random_state=0)
    return pytabkit.RealMLP_TD_Classifier(device="cpu", random_state=0, val_metric_name="cross_entropy", use_ls=False)


def measure(name: str, split: Split) -> dict[str, Any]:
    X, X_test = split.X, split.X_test
    if name == "catboost":
        model = catboost_for(split)
        X, X_test = (for_catboost(own, split.categorical) for own in (X, X_test))
    elif name == "realmlp":
        model, medians = realmlp_for(split), X.median(numeric_only=True)
        X, X_test = X.fillna(medians), X_test.fillna(medians)
    elif name in BAGS:
        kind = leanfit.BagRegressor if split.is_regression else leanfit.BagClassifier
        model = kind(["net", "boosting", "forest"], cv=5, combine=BAGS[name], random_state=0)
    else:
        model = (leanfit.LeanRegressor if split.is_regression else leanfit.LeanClassifier)(
            random_state=0, **LEANFIT[name]
        )
    _, seconds = timed(lambda: model.fit(X, split.y))
    return {
        "model": name,
        "table": split.name,
        "split": split.number,
        "loss": split.loss(model, X_test),
        "seconds": seconds,
    }


def recorded(folder: Path, split: Split) -> dict[str, Any]:
    loss = pd.read_csv(folder / "peers.csv", index_col=["peer", "name", "fold"]).loss[
        "catboost", split.name, split.number
    ]
    return {"model": "catboost", "table": split.name, "split": split.number, "loss": loss, "seconds": float("nan")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the tables' folder, or the one above it")
    parser.add_argument("--models", default="default,fast")
    parser.add_argument("--tables", help="only these, with commas between")
    parser.add_argument("--splits", type=int, default=4, help="at most this many for each table")
    parser.add_argument(
        "--losses-only", action="store_true", help="take CatBoost's losses from peers.csv, and no times"
    )
    parser.add_argument("--out", type=Path, help="a CSV file for every fit's figures")
    args = parser.parse_args()
    folder = args.data / "tables" if (args.data / "tables").is_dir() else args.data
    describe_machine("catboost")
    measure("fast", next(splits(folder, ["concrete"]), None) or next(splits(folder)))  # Compiles the kernels.

    results = []
    for split in splits(folder, args.tables and args.tables.split(","), args.splits):
        results += [recorded(folder, split) if args.losses_only else measure("catboost", split)]
        results += [measure(name, split) for name in filter(None, args.models.split(","))]
        if args.out:
            pd.DataFrame(results).to_csv(args.out, index=False)
    means = pd.DataFrame(results).groupby(["table", "model"], sort=False)[["loss", "seconds"]].mean()
    ratios = means.div(means.xs("catboost", level="model"), level="table").drop(index="catboost", level="model")
    table = ratios.rename(columns={"seconds": "time"}).unstack()
    table["catboost", "seconds"] = means.xs("catboost", level="model")["seconds"]
    table.loc["geometric mean"] = table.apply(geometric_mean)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
