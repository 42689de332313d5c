"""Breiman's bagged trees, several targets, and unlabelled rows.

python benchmarks/bags.py --data DIR [breiman] [multitask] [unlabelled] [regions]
"""

import json
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import read_real_table, run_chosen, timed
from sklearn import ensemble, linear_model, metrics, svm, tree
from sklearn.model_selection import ShuffleSplit, train_test_split

import leanfit

# Breiman (1996): one tree, and 50 bagged trees. Error in percent, or mean squared error.
PUBLISHED = {
    "breast_cancer": (5.9, 3.7),
    "ionosphere": (11.2, 7.9),
    "diabetes": (25.3, 23.9),
    "glass": (30.4, 23.6),
    "boston_housing": (20.0, 11.6),
    "ozone_330": (23.9, 18.8),
}


def tables_in(folder: Path) -> dict[str, tuple[pd.DataFrame, dict[str, Any]]]:
    return {
        name: (read_real_table(folder, name, about), about)
        for name, about in json.loads((folder / "index.json").read_text()).items()
    }


def breiman(data: Path) -> None:
    print("| Table | One tree | leanfit's bag | scikit-learn's bag | Breiman's tree and bag |\n|---|---|---|---|---|")
    tables = tables_in(data / "breiman")
    for name, published in PUBLISHED.items():
        X, about = tables[name]
        y, errors = X.pop(about["target"]).to_numpy(), []
        is_number = about["task"] == "regression"
        one, ours, theirs = (
            (tree.DecisionTreeRegressor, leanfit.BagRegressor, ensemble.BaggingRegressor)
            if is_number
            else (tree.DecisionTreeClassifier, leanfit.BagClassifier, ensemble.BaggingClassifier)
        )
        for seed, (train, test) in enumerate(ShuffleSplit(100, test_size=0.1, random_state=0).split(X)):
            models = (
                one(random_state=seed),
                ours(one(), n_members=50, random_state=seed),
                theirs(one(), 50, random_state=seed),
            )
            answers = [
                model.fit(X.to_numpy(float)[train], y[train]).predict(X.to_numpy(float)[test]) for model in models
            ]
            errors.append(
                [np.square(own - y[test]).mean() if is_number else 100 * (own != y[test]).mean() for own in answers]
            )
        cells = [
            f"{mean:.1f} ± {spread / 10:.1f}"
            for mean, spread in zip(np.mean(errors, 0), np.std(errors, 0), strict=True)
        ]
        print(f"| {name} | {' | '.join(cells)} | {published[0]}, {published[1]} |", flush=True)


def loss_of(model: Any, X: pd.DataFrame, y: pd.Series, task: int | None = None) -> float:
    if hasattr(model, "predict_proba"):
        return metrics.log_loss(y, model.predict_proba(X) if task is None else model.predict_proba(X)[task])
    return metrics.root_mean_squared_error(y, model.predict(X) if task is None else model.predict(X)[:, task])


def multitask(data: Path) -> None:
    warnings.simplefilter("ignore", UserWarning)
    for name, (frame, about) in tables_in(data / "multitask").items():
        targets, ratios = about["targets"], []
        make = partial(
            leanfit.LeanClassifier if about["task"] == "multilabel" else leanfit.LeanRegressor, random_state=0
        )
        for seed in range(1 if len(frame) > 2000 else 3):
            X, X_test, y, y_test = train_test_split(frame.drop(columns=targets), frame[targets], random_state=seed)
            scarce = y.assign(**{targets[0]: y[targets[0]].where(np.arange(len(y)) % 10 == 0)})
            shared, alone = make().fit(X, scarce), make().fit(X, scarce[targets[0]])
            ratios.append(loss_of(shared, X_test, y_test[targets[0]], 0) / loss_of(alone, X_test, y_test[targets[0]]))
        print(f"{name}: with 90% of {targets[0]} hidden, {np.mean(ratios):.3f} of its loss alone", flush=True)
        if name == "yeast":
            together, once = timed(partial(make().fit, X, y))
            apart, each = zip(*(timed(partial(make().fit, X, y[target])) for target in targets), strict=True)
            ratio = np.mean([loss_of(together, X_test, y_test[target], i) for i, target in enumerate(targets)])
            ratio /= np.mean(
                [loss_of(model, X_test, y_test[target]) for model, target in zip(apart, targets, strict=True)]
            )
            print(
                f"  one fit of 14 labels ({once:.1f} s): {sum(each) / once:.1f}x as fast as 14 fits, "
                f"at {ratio:.3f} of their mean loss"
            )


def unlabelled(data: Path) -> None:
    arrays = np.load(data / "images/mnist.npz")
    (X, X_test) = (arrays[name].reshape(-1, 784) for name in ("x_train", "x_test"))
    y = arrays["y_train"]
    for name, more in (("without", None), ("with", X[500:])):
        model, seconds = timed(partial(leanfit.LeanClassifier(random_state=0).fit, X[:500], y[:500], X_unlabeled=more))
        print(
            f"MNIST, 500 labels, {name} the other rows: "
            f"{100 * (1 - model.score(X_test, arrays['y_test'])):.2f}% error, {seconds:.0f} s",
            flush=True,
        )


def regions(_: Path) -> None:
    """A plane on one side, and steps on the other."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (6000, 8))
    y = (
        np.where(X[:, 0] > -0.6, X[:, 1:] @ np.ones(7), 2 * np.sign(X[:, 1] * X[:, 2] + 0.2))
        + rng.normal(size=6000) / 10
    )
    members = [linear_model.HuberRegressor(), tree.DecisionTreeRegressor(min_samples_leaf=5), svm.SVR()]
    for combine in ("mean", "selector"):
        bag = leanfit.BagRegressor(members, combine=combine, random_state=0).fit(X[:2000], y[:2000])
        print(
            f"{combine}: R² {bag.score(X[2000:], y[2000:]):.3f}; its best member, "
            f"out of bag, {max(bag.members_['score']):.3f}"
        )


if __name__ == "__main__":
    run_chosen([breiman, multitask, unlabelled, regions], __doc__, "scikit-learn", data=Path)
