import numpy as np
import pytest
from tables import QUICK

from leanfit.cli.choosing import Wishes
from leanfit.cli.demos import EXAMPLES, bagging, l1_vs_l2, polynomial, run_demo, table


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_prints_numbers_and_draws(tmp_path, capsys, name):
    run_demo(name, tmp_path)
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert sum(character.isdigit() for character in capsys.readouterr().out.split("Drew")[0]) > 12


def test_the_table_demo_leaves_a_report_in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "Wishes", lambda parameters: Wishes(parameters | QUICK))
    run_demo("table", tmp_path / "new")
    assert "early stopping" in (tmp_path / "new/model/report.html").read_text()


def test_the_polynomial_reaches_the_closed_form():
    x, y = polynomial.points()
    design, strengths = np.vander(x, 5, increasing=True), np.diag([0, 0, 0, 2000, 2000])
    expected = np.linalg.solve(2 * design.T @ design / len(x) + strengths, 2 * design.T @ y / len(x))
    np.testing.assert_allclose(polynomial.coefficients(x, y, 1000), expected, atol=1e-5)
    assert np.abs(expected[3:]).max() < 1e-3 < 1 < np.abs(polynomial.coefficients(x, y, 0)[3:]).max()


def test_only_l1_makes_zeros():
    paths = l1_vs_l2.paths()
    assert (paths["L1"][-1] == 0).all() and (paths["L2"] != 0).all()


def test_bagging_lowers_the_variance():
    variances = bagging.variances(bagging.predictions()[1])
    assert variances[16] < 0.6 * variances[1]
