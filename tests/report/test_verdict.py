import subprocess
import sys
from dataclasses import replace
from math import inf, nan

import pytest
from sample_reports import binary, gain, ledger

from leanfit.report.content import Curve, Gain, Report, Scores
from leanfit.report.verdict import format_number, format_score, verdict


def about_scores(model, linear, constant, n_rows=1000, metric="log_loss"):
    scores = Scores({metric: model}, {metric: linear}, {metric: constant}, n_rows, "")
    return " ".join(verdict(Report("", scores)))


def about_ledger(**changes):
    return " ".join(verdict(Report("", ledger=replace(ledger(), **changes))))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.28071, "0.2807"),
        (103790.2, "103,790"),
        (-12.345678, "-12.35"),
        (0.99999, "1.000"),
        (0, "0"),
        (1.2e-7, "1.2e-07"),
        (3e30, "3e+30"),
        (nan, "n/a"),
        (inf, "inf"),
    ],
)
def test_format_number(value, text):
    assert format_number(value) == text


def test_only_scores_with_a_unit_keep_their_small_digits():
    assert format_score("r2", -0.00002) == "0.0000"
    assert format_score("rmse", 0.00002) == "0.00002000"
    assert format_score("auc", nan) == "n/a"


def test_the_whole_verdict():
    assert verdict(binary()) == [
        "The model's log loss on 9,769 unseen rows is 0.2807, 49% below the 0.5503 of a constant guess.",
        "That is 11% below the 0.3169 of a linear model.",
        "Without regularization the network overfit: its validation loss rose from 0.3166 at step 260"
        " to 0.4170 while its training loss fell.",
        "Regularization cut the log loss from 0.4117 to 0.2807, a gain of 0.13 (95% interval 0.12 to 0.15).",
        "What helped: early stopping (by 0.031), bagging (by 0.015), dropout (by 0.0094).",
        "What hurt: weight averaging (by 0.0035).",
        "No measurable difference from leaving out weight decay.",
        "Not used, as the search chose a strength of zero: L1.",
    ]


@pytest.mark.parametrize(
    ("scores", "phrase"),
    [
        ((0.70, 0.70, 0.69), "no real skill"),
        ((0.66, 0.70, 0.69, 60), "no clear skill"),
        ((0.66, 0.70, 0.69, 6000), "4% below the 0.6900 of a constant"),
        ((970, 990, 1000, 60, "rmse"), "no clear skill"),
        ((0, 0, 1000, 60, "rmse"), "100% below"),
        ((0.300, 0.301, 0.69), "A linear model does about as well"),
        ((0.35, 0.30, 0.69), "A linear model scored better"),
        ((nan, 0.30, 0.69), "could not be scored"),
    ],
)
def test_skill(scores, phrase):
    assert phrase in about_scores(*scores)


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"constant_loss": 0.28}, "no real skill"),
        ({"unregularised": Curve([1, 2, 3], [3, 2, 1], [3, 2, 2.01])}, "no clear overfitting"),
        ({"unregularised": Curve([1, 2, 3], [3, 2, 4], [3, 2, 4])}, "was unstable"),
        ({"unregularised": Curve([1, 2], [3, nan], [3, nan])}, "the network diverged"),
        ({"total": gain("all", 0.1, 0.2)}, "Regularization made no measurable difference"),
        ({"total": gain("all", -0.1, 0.01)}, "Regularization hurt"),
        ({"gains": [Gain("L2", inf, inf, nan, nan)]}, "Training diverged without L2."),
        ({"gains": [Gain("L2", 0.4, 0.1, nan, nan)]}, "Could not be measured: L2."),
        ({"gains": [gain("L1", 0.1, 0.1), gain("L2", -5, 6)]}, "leaving out any one of: L1, L2."),
    ],
)
def test_ledger_claims_only_what_was_measured(changes, phrase):
    assert phrase in about_ledger(**changes)


def test_no_gain_is_claimed_if_the_full_recipe_diverged():
    assert about_ledger(loss_with_all=nan).endswith("so their gains cannot be measured.")


def test_the_verdict_loads_no_heavy_library():
    code = "import sys, leanfit.report.verdict; print({'matplotlib', 'jinja2', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
