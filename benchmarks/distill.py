"""Each real table's bag beside its 90%-sparse student, and the student's speed beside CatBoost's.

python benchmarks/distill.py --data DIR
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import catboost_for, describe_machine, for_catboost, geometric_mean, race, splits, timed

import leanfit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", help="only these, with commas between")
    parser.add_argument("--no-catboost", action="store_true")
    args, results = parser.parse_args(), {}
    describe_machine("catboost")
    for split in splits(args.data / "tables", args.tables and args.tables.split(","), most=1):
        bag = (leanfit.LeanRegressor if split.is_regression else leanfit.LeanClassifier)(random_state=0).fit(
            split.X, split.y
        )
        student, seconds = timed(partial(bag.distill, split.X, 0.9))
        before, after = student.distillation_.bytes
        own = results[split.name] = {"loss": split.loss(student) / split.loss(bag), "fewer bytes": before / after}
        own |= {"width": max(student.distillation_.hidden, default=1), "seconds": seconds}
        if not args.no_catboost:
            peer = catboost_for(split).fit(for_catboost(split.X, split.categorical), split.y)
            for rows in (1, 100_000):
                X = split.X_test.iloc[np.arange(rows) % len(split.X_test)]
                theirs = for_catboost(X, split.categorical).astype(dict.fromkeys(split.categorical, "category"))
                times = race({"ours": partial(student.predict, X), "theirs": partial(peer.predict, theirs)}, 3, 0.03)
                own[f"{rows:,} rows"] = times["theirs"] / times["ours"]
        print(split.name, {name: round(value, 3) for name, value in own.items()}, flush=True)
    table = pd.DataFrame(results).T
    table.loc["geometric mean"] = table.apply(geometric_mean)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
