import numpy as np
import pytest
from sklearn.model_selection import TimeSeriesSplit
from tables import QUICK, customers

from leanfit import LeanClassifier, LeanRegressor

ROOMY = QUICK | {"hidden": (64, 64), "n_steps": 200}


def test_the_ledger_shows_what_stopped_the_overfitting(tmp_path):
    X, label, _ = customers(300)
    model = LeanClassifier(**ROOMY, dropout=0)
    ledger = model.ablate(X, label)
    frame = ledger.to_frame().set_index("regularizer")
    assert not hasattr(model, "model_") and ledger.content.n_rows == 300
    assert frame.low["early stopping"] > 0 and frame.low["bagging"] > 0 and frame.gain["dropout"] == 0
    assert ((frame.low <= frame.gain) & (frame.gain <= frame.high)).all()
    assert ledger.loss_with_all < 0.4 < ledger.loss_with_none
    ledger.to_html(tmp_path / "ledger.html")
    assert "early stopping" in (tmp_path / "ledger.html").read_text() and "early stopping" in str(ledger)


@pytest.mark.parametrize("copies", [1, 3])
def test_coin_flips_show_no_skill_even_when_rows_are_copied(copies):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 20)), rng.integers(2, size=500)
    ledger = LeanClassifier(**ROOMY).ablate(np.tile(X, (copies, 1)), np.tile(y, copies))
    assert ledger.loss_with_all > 0.98 * np.log(2)


def test_groups_carry_into_the_ledger():
    rng = np.random.default_rng(0)
    subject = np.arange(1500) // 25
    X = rng.normal(size=(60, 6))[subject] + rng.normal(size=(1500, 6)) / 50
    y = rng.normal(size=60)[subject]
    flattered, honest = (LeanRegressor(**ROOMY).ablate(X, y, groups).content for groups in (None, subject))
    assert flattered.loss_with_all < 0.4 * flattered.constant_loss and honest.loss_with_all > 0.8 * honest.constant_loss


def test_a_coarse_table_that_was_copied_shows_no_skill():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.integers(2, size=(400, 10)), (3, 1)), np.tile(rng.integers(2, size=400), 3)
    assert LeanClassifier(**ROOMY).ablate(X, y).loss_with_all > 0.95 * np.log(2)


def test_a_time_series_splitter_carries_its_order_into_the_ledger():
    X, _, number = customers()
    assert "latest fifth" in LeanRegressor(**QUICK | {"cv": TimeSeriesSplit(3)}).ablate(X, number).content.method
