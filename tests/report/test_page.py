import re
from dataclasses import replace
from math import inf, nan

import matplotlib
import numpy as np
import pytest
from sample_reports import binary, class_predictions, ledger, regression

from leanfit.report.content import ClassPredictions, ColumnInfo, Curve, Gain, NumberPredictions, Report
from leanfit.report.page import render

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def sections(report):
    return " ".join(re.findall(r'<section id="(\w+)"', render(report)))


def words(page):
    return " ".join(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2]).split())


def test_sections_come_in_order_and_any_may_be_absent():
    assert sections(binary()) == "verdict scores curves ledger strengths importance errors readings notes"
    assert sections(Report("", ledger=ledger())) == "verdict curves ledger"
    assert sections(replace(regression(), ledger=None)) == "verdict scores errors"
    assert sections(Report("")) == ""


def test_the_page_states_its_figures():
    text = words(render(binary()))
    assert "Log loss 0.2807 linear 0.3169 constant 0.5503" in text
    assert "early stopping 0.031 0.025 to 0.037 0.3119 helped bagging" in text
    assert "network 3 55% dropout 0.1 weight decay 0.2 stopped at step 1,340" in text
    assert "capital-gain 0.0830 marital-status 0.0620" in text
    assert "left out: constant survey" in text


def test_the_wildest_row_is_named_first():
    predictions = NumberPredictions(np.array([1, 5000, 3]), np.ones(3), ["line 2", "line 3", "line 4"])
    assert "Residual line 3 5,000 1.000 4,999 line 4" in words(render(Report("", predictions=predictions)))


def test_ids_are_unique_and_every_reference_resolves():
    page = render(regression())
    ids = re.findall(r' id="([^"]+)"', page)
    references = set(re.findall(r'(?:href="|url\()#([^")]+)', page))
    assert len(ids) == len(set(ids))
    assert references and references <= set(ids)


def test_matplotlib_settings_neither_matter_nor_change():
    report = Report("", ledger=ledger())
    plain = render(report)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        before = matplotlib.rcParams.copy()
        assert render(report) == plain
        assert dict.items(matplotlib.rcParams) == dict.items(before)


@pytest.mark.parametrize(
    "make",
    [
        lambda: regression(200_000),
        lambda: Report("", predictions=class_predictions("ab", 200_000)),
        lambda: Report("", predictions=class_predictions([f"class {index}" for index in range(500)], 3000)),
        lambda: Report("", columns=[ColumnInfo(f"gene {index}", "number", index) for index in range(5000)]),
    ],
    ids=["numbers", "rows", "classes", "columns"],
)
def test_large_inputs_make_a_small_page(make):
    assert len(render(make())) < 250_000


@pytest.mark.parametrize("losses", [[1, 1e300, inf], [nan, nan, nan], [0, 0, 0], [-1, -2, -3], [1], []])
def test_odd_curves_and_diverged_variants(losses):
    curve, diverged = Curve(range(len(losses)), losses, losses), Gain("L2", nan, nan, nan, nan)
    content = replace(ledger(), total=diverged, gains=[diverged], regularised=None, unregularised=curve)
    page = render(Report("", ledger=content))
    assert "L2 diverged without" in words(page)
    assert not re.search(r"\b(nan|inf)\b", page)


@pytest.mark.parametrize(("probability", "n_plots"), [(0.0, 1), (nan, 0)])
def test_plots_without_meaning_are_left_out(probability, n_plots):
    negatives = np.zeros(3, int)
    predictions = ClassPredictions("ab", negatives, negatives, np.full((3, 2), probability), 1, 0.5)
    page = render(Report("", predictions=predictions))
    assert page.count("<svg") == n_plots
    assert "a 3 0 b 0 0" in words(page)
