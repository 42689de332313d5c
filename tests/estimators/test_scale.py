"""Sparse, wide and long tables."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import LassoCV, LogisticRegression
from tables import QUICK

import leanfit
from leanfit.data.encoder import Encoder
from leanfit.data.lazy import is_sparse


def test_a_sparse_matrix_stays_sparse_and_predicts_as_its_dense_form(tmp_path):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((2400, 3000), density=0.004, rng=rng, format="lil")
    X[:, :10] = rng.random((2400, 10)) < 0.3
    X = X.tocsr()
    y = X[:, :10] @ np.linspace(-2, 2, 10) + rng.logistic(size=2400) / 3 > 0
    assert is_sparse(Encoder.fit(X).transform(X))
    model = leanfit.LeanClassifier(**QUICK).fit(X[:1600], y[:1600], X_val=X[1600:2000], y_val=y[1600:2000])
    assert (
        model.score(X[2000:], y[2000:]) > LogisticRegression().fit(X[:1600], y[:1600]).score(X[2000:], y[2000:]) - 0.02
    )
    model.save(tmp_path)
    np.testing.assert_allclose(
        leanfit.load(tmp_path).predict_proba(X[:50].toarray()), model.predict_proba(X[:50]), atol=1e-5
    )
    ledger = leanfit.LeanClassifier(**QUICK).ablate(X, y)
    assert ledger.loss_with_all < 0.5


def test_far_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 900))
    y = X[:, 100:105] @ [1, -1, 2, 1, -2] + rng.normal(size=500)
    model, lasso = leanfit.LeanRegressor(**QUICK).fit(X[:150], y[:150]), LassoCV(alphas=20, cv=3).fit(X[:150], y[:150])
    assert model.score(X[150:], y[150:]) == pytest.approx(lasso.score(X[150:], y[150:]), abs=0.04)
    assert sorted(np.argsort(-model.feature_importances_)[:5]) == list(range(100, 105))


def test_a_long_table_trains_fewer_folds():
    X = np.random.default_rng(0).normal(size=(70_000, 2))
    model = leanfit.LeanClassifier(**QUICK | {"cv": None}).fit(X, X[:, 0] * X[:, 1] > 0)
    assert {len(own.network.scale) % 3 for own in model.model_.blend.committees} == {0}
    assert model.score(X[:999], X[:999, 0] * X[:999, 1] > 0) > 0.9


def test_a_filled_column_with_an_offset_is_learned_among_sparse_ones_with_gaps():
    rng = np.random.default_rng(0)
    year = rng.normal(2000, 10, (4400, 1))
    X = scipy.sparse.hstack([scipy.sparse.random_array((4400, 500), density=0.02, rng=rng), year], "csr")
    X.data[0] = np.nan
    assert is_sparse(Encoder.fit(X).transform(X))
    assert leanfit.LeanRegressor(**QUICK).fit(X[:4000], year[:4000, 0]).score(X[4000:], year[4000:, 0]) > 0.99
