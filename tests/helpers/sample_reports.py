"""Realistic, made-up reports."""

import numpy as np

from leanfit.report.content import (
    BagPart,
    ClassPredictions,
    ColumnInfo,
    Curve,
    Gain,
    LedgerContent,
    NumberPredictions,
    Report,
    Scores,
)

METHOD = "A random fifth of the rows was held out from training, stopping and the search."


def gain(name, size, margin, with_all=0.2807):
    return Gain(name, with_all + size, size, size - margin, size + margin)


def ledger(unit=1.0, loss_name="log loss"):
    steps = np.arange(20, 1220, 20)
    start, wobble = 0.3 * np.exp(-steps / 70), np.random.default_rng(0).normal(0, 0.002, len(steps))
    sizes = {
        "dropout": (0.0094, 0.0031),
        "early stopping": (0.0312, 0.0062),
        "bagging": (0.0151, 0.0034),
        "weight decay": (0.0011, 0.0024),
        "weight averaging": (-0.0035, 0.0019),
    }
    with_all = 0.2807 * unit
    gains = [gain(name, size * unit, margin * unit, with_all) for name, (size, margin) in sizes.items()]
    return LedgerContent(
        loss_name,
        with_all,
        gain("all", 0.131 * unit, 0.014 * unit, with_all),
        [Gain("L1", with_all, 0, 0, 0, used=False), *gains],
        9769,
        METHOD,
        Curve(steps, start + 0.28 - steps / 6e4, start + 0.288 + wobble / 2, kept_step=940),
        Curve(steps, start + 0.3 - steps / 6e3, start + 0.285 + steps / 9e3 + wobble),
        0.5503 * unit,
    )


def class_predictions(classes, n_rows=9769):
    rng = np.random.default_rng(0)
    odds = np.exp(2.5 * rng.standard_normal((n_rows, len(classes))) - np.linspace(0, 2, len(classes)))
    probabilities = odds / odds.sum(1, keepdims=True)
    truth = (probabilities.cumsum(1) > rng.random((n_rows, 1))).argmax(1)
    two_class = (1, 0.5) if len(classes) == 2 else (None, None)
    return ClassPredictions(classes, truth, probabilities.argmax(1), probabilities, *two_class)


def binary():
    metrics = ("log_loss", "accuracy", "auc", "precision", "recall")
    rows = (
        (0.2807, 0.8731, 0.9274, 0.7802, 0.6534),
        (0.3169, 0.853, 0.9061, 0.7364, 0.601),
        (0.5503, 0.7607, 0.5, np.nan, 0),
    )
    return Report(
        "Predicting income from adult.csv",
        Scores(*(dict(zip(metrics, row, strict=True)) for row in rows), 9769, METHOD),
        ledger(),
        class_predictions(["<=50K", ">50K"]),
        [
            ColumnInfo("age", "number", 0.041),
            ColumnInfo("capital-gain", "number", 0.083),
            ColumnInfo("occupation", "14 categories, 2,809 missing", 0.019),
            ColumnInfo("marital-status", "7 categories", 0.062),
            ColumnInfo("fnlwgt", "number", -0.0001),
            ColumnInfo("survey", "left out: constant", None),
        ],
        [
            BagPart("network 3", 0.55, {"dropout": 0.1, "weight decay": 0.2, "stopped at step": 1340}),
            BagPart("network 1", 0.35, {"dropout": 0.25, "weight decay": 0.02, "stopped at step": 940}),
            BagPart("linear", 0.1, {"penalty": "ridge", "strength": 0.00031}),
        ],
        notes=["12 rows had no target and were left out."],
    )


def regression(n_rows=4000):
    rng = np.random.default_rng(0)
    predicted = rng.lognormal(13, 0.5, n_rows)
    truth = predicted * rng.lognormal(0, 0.17, n_rows)
    rows = (103790.2, 61204.0, 0.8912), (171022.0, 109870.0, 0.7046), (314660.0, 221045.0, -0.0002)
    return Report(
        "Predicting price from houses.csv",
        Scores(*(dict(zip(("rmse", "mae", "r2"), row, strict=True)) for row in rows), n_rows, METHOD),
        ledger(369754, "RMSE"),
        NumberPredictions(truth, predicted, [f"line {row + 2}" for row in range(n_rows)]),
        warnings=["The column “id” is different in every row, and was left out."],
    )


def saying(text):
    """Reports of every kind, with `text` in each place where a user's words can go."""
    parts = [gain(text, 0.01, 0.001), gain(text, 0.001, 0.01)]
    curve = Curve([1, 2, 3], [3, 2, 1], [3, 2, 4], 2)
    return [
        Report(
            text,
            Scores({text: 0.3}, {text: 0.4}, {text: 0.6}, 50, text),
            LedgerContent(text, 0.3, parts[0], parts, 50, text, curve, None),
            predictions,
            [ColumnInfo(text, text, 0.1)],
            [BagPart(text, 1.0, {text: text})],
            [text],
            [text],
        )
        for predictions in (
            class_predictions([text] * 2, 50),
            class_predictions([text] * 3, 50),
            NumberPredictions(np.arange(5.0), np.ones(5), [text] * 5),
        )
    ]
