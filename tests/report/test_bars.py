from math import inf, nan

import pytest
from sample_reports import gain

from leanfit.report.bars import ledger_scale
from leanfit.report.content import Gain


def test_the_scale_spans_zero_and_every_interval():
    scale = ledger_scale([gain("a", 2, 1), gain("b", 0, 1), Gain("c", inf, inf, nan, nan)])
    assert [scale.at(value) for value in (-1, 0, 3)] == [0, 25, 100]


def test_a_dwarfing_gain_is_cut_off():
    scale = ledger_scale([gain("a", 500, 10), gain("b", 3, 1), gain("c", 2, 1)])
    assert not scale.holds(500)
    assert (scale.at(3), scale.at(500)) == (50, 100)


def test_a_tiny_gain_does_not_cut_off_the_rest():
    assert ledger_scale([gain("a", 4, 1), gain("b", 3, 1), gain("c", 1e-6, 1e-6)]).end == pytest.approx(5)


def test_nothing_to_measure():
    assert ledger_scale([gain("a", 0, 0)]).at(0) == 50
