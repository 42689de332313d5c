import pickle
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from sklearn import linear_model
from sklearn.metrics import log_loss, recall_score, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, GroupKFold, RepeatedKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from tables import EXPECTED_FAILURES, QUICK, customers

import leanfit
from leanfit import LeanClassifier, LeanRegressor

X, LABEL, NUMBER = customers()
X_NEW, LABEL_NEW, NUMBER_NEW = customers(2000, seed=1)


@parametrize_with_checks(
    [LeanClassifier(**QUICK), LeanRegressor(**QUICK)], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def classifier():
    return LeanClassifier(**QUICK).fit(X, LABEL)


def test_a_raw_frame_is_learned_and_calibrated(classifier):
    probabilities = classifier.predict_proba(X_NEW)[:, 1]
    assert classifier.classes_.tolist() == ["no", "yes"] and roc_auc_score(LABEL_NEW, probabilities) > 0.93
    for band in np.array_split(np.argsort(probabilities), 4):
        assert probabilities[band].mean() == pytest.approx((LABEL_NEW[band] == "yes").mean(), abs=0.08)


def test_polars_gives_what_pandas_gives(classifier):
    model = LeanClassifier(**QUICK).fit(pl.from_pandas(X), pl.from_pandas(LABEL))
    np.testing.assert_array_equal(model.predict_proba(pl.from_pandas(X_NEW)), classifier.predict_proba(X_NEW))


def test_unseen_values_and_new_gaps_fall_between_the_known_ones(classifier):
    rows = X.iloc[[0] * 4].assign(plan=["basic", "plus", "gold", " PLUS"], noise=np.nan, age=50.0)
    basic, plus, unseen, shouted = classifier.predict_proba(rows)[:, 1]
    assert basic < unseen < plus and shouted == plus


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[rows.columns[::-1]], "same order"),
        (lambda rows: rows.drop(columns="age"), "age"),
        (lambda rows: rows.assign(age="old"), "'age' should hold numbers, but row 0 has 'old'"),
        (lambda rows: rows.assign(age=np.inf), "finite"),
        (lambda rows: rows.assign(joined="03/04/2021"), "should hold dates"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused(classifier, change, message):
    with pytest.raises(ValueError, match=message):
        classifier.predict(change(X))


def test_thousands_of_categories_help_and_do_not_leak():
    rng = np.random.default_rng(0)
    effects, shop = rng.normal(size=2000), rng.integers(2000, size=16_000)
    frame = pd.DataFrame({"shop": shop.astype(str), "other": rng.integers(3000, size=16_000).astype(str)})
    y = effects[shop] + rng.normal(size=16_000) / 2
    model = LeanRegressor(**QUICK).fit(frame[:12_000], y[:12_000])
    error = root_mean_squared_error(y[12_000:], model.predict(frame[12_000:]))
    assert error < 0.62 and model.validation_loss_ > 0.97 * error


def linear_table(rows, columns, noise, rng, spread=1):
    x = rng.normal(size=(rows, columns)) * spread
    return x, x[:, :5] @ [2, -1, 1, 0.5, -2] + noise * rng.normal(size=rows)


@pytest.mark.parametrize(
    ("rows", "columns", "spread", "reference"),
    [(60, 10, 1, linear_model.RidgeCV()), (300, 8, 4, linear_model.RidgeCV()), (150, 200, 1, linear_model.LassoCV())],
    ids=["tiny", "past the training range", "wide"],
)
def test_linear_tables_come_out_no_worse_than_with_a_linear_model(rows, columns, spread, reference):
    rng = np.random.default_rng(0)
    train, (x, y) = linear_table(rows, columns, 0.5, rng), linear_table(2000, columns, 0.5, rng, spread)
    ours, theirs = (
        root_mean_squared_error(y, model.fit(*train).predict(x)) for model in (LeanRegressor(random_state=0), reference)
    )
    assert ours < 1.08 * theirs


def test_rare_positives_come_out_no_worse_than_with_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(22_000, 8))
    y = x[:, 0] - x[:, 1] + rng.logistic(size=22_000) > 4.8
    models = LeanClassifier(effort="fast", random_state=0), linear_model.LogisticRegression()
    ours, theirs = (log_loss(y[2000:], model.fit(x[:2000], y[:2000]).predict_proba(x[2000:])) for model in models)
    assert ours < 1.04 * theirs


def test_networks_learn_what_a_linear_model_cannot():
    x = np.random.default_rng(0).uniform(-1, 1, (1500, 2))
    y = x[:, 0] * x[:, 1] > 0
    assert LeanClassifier(effort="fast", random_state=0).fit(x[:800], y[:800]).score(x[800:], y[800:]) > 0.95


def test_a_class_with_one_row_keeps_its_column():
    labels = LABEL.mask(LABEL.index == 7, "rare")
    assert LeanClassifier(**QUICK).fit(X, labels).predict_proba(X).shape == (400, 3)


def test_constant_empty_tiny_and_offset_columns():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 300))
    x = np.c_[np.full(300, 14.62), np.full(300, np.nan), a * 1e-12, 1e9 + b / 100]
    model = LeanRegressor(**QUICK).fit(x, a + b)
    assert model.score(x + [1, 0, 0, 0], a + b) > 0.999  # noqa: RUF005


def test_weights_move_the_answer_and_a_zero_weight_hides_the_row():
    x, y = np.zeros((200, 1)), np.arange(200) % 2
    assert LeanClassifier(**QUICK).fit(x, y, 1 + 3 * y).predict_proba(x)[0, 1] == pytest.approx(0.8, abs=0.02)
    balanced = LeanClassifier(class_weight="balanced", **QUICK).fit(x, np.arange(200) % 10 == 0)
    assert balanced.predict_proba(x)[0, 1] == pytest.approx(0.5, abs=0.02)
    hidden = LeanRegressor(**QUICK).fit(X, NUMBER.where(X.index < 300, 1e6), X.index < 300)
    assert hidden.score(X_NEW, NUMBER_NEW) > 0.9


def test_rows_without_a_target_are_left_out_and_counted():
    with pytest.warns(UserWarning, match="100 of 400 rows have no target"):
        model = LeanClassifier(**QUICK).fit(X, LABEL.where(X.index < 300))
    np.testing.assert_array_equal(
        model.predict_proba(X), LeanClassifier(**QUICK).fit(X[:300], LABEL[:300]).predict_proba(X)
    )


def test_a_recall_aim_holds_on_new_rows():
    model = LeanClassifier(threshold="recall=0.95", positive="no", **QUICK).fit(X_NEW, LABEL_NEW)
    assert model.threshold_ < 0.4
    assert recall_score(LABEL, model.predict(X), pos_label="no") == pytest.approx(0.95, abs=0.04)


def test_intervals_cover_and_widen_with_the_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, (5000, 1))
    y = x[:, 0] * (5 + rng.normal(size=5000) / 2)
    low, high = LeanRegressor(**QUICK).fit(x[:2000], y[:2000]).predict_interval(x[2000:], 0.8).T
    inside, small = (low < y[2000:]) & (y[2000:] < high), x[2000:, 0] < 4
    assert [inside[small].mean(), inside[~small].mean()] == pytest.approx([0.8, 0.8], abs=0.05)


def test_the_absolute_error_aims_at_the_median():
    y = np.random.default_rng(0).exponential(size=2000)
    model = LeanRegressor(metric="mae", **QUICK | {"n_steps": 300}).fit(np.zeros((2000, 1)), y)
    assert model.predict([[0]])[0] == pytest.approx(np.log(2), abs=0.08)


@pytest.mark.parametrize("metric", ["accuracy", "auc", "brier"])
def test_other_metrics(metric):
    assert LeanClassifier(metric=metric, **QUICK).fit(X, LABEL).score(X_NEW, LABEL_NEW) > 0.85


@pytest.mark.parametrize(
    ("cv", "options"),
    [
        (GroupKFold(3), {"groups": X.index // 10}),
        (RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), {}),
        (TimeSeriesSplit(3), {}),
        ([(np.arange(300), np.arange(300, 400))], {}),
        (3, {"time": X.joined}),
        (2, {"X_val": X_NEW[:200], "y_val": NUMBER_NEW[:200]}),
        ("bootstrap", {}),
    ],
)
def test_every_plan_trains(cv, options):
    assert LeanRegressor(**QUICK | {"cv": cv}).fit(X, NUMBER, **options).score(X_NEW, NUMBER_NEW) > 0.9


def test_out_of_bag_scores_are_honest():
    options = QUICK | {"cv": "bootstrap", "n_members": 3}
    model = LeanRegressor(**options).fit(X, NUMBER)
    scored = ~np.isnan(model.oob_prediction_)
    assert 0.5 < scored.mean() < 0.75 and model.oob_prediction_[scored].min() > 20
    assert model.oob_score_ == pytest.approx(
        1 - np.square(model.oob_prediction_ - NUMBER)[scored].mean() / NUMBER[scored].var(ddof=0)
    )
    coins = np.random.default_rng(0).integers(2, size=2000)
    memoriser = LeanClassifier(
        **options | {"n_steps": 500, "hidden": (64, 64)}, early_stopping=False, linear_member=False
    )
    assert (
        memoriser.fit(X_NEW, coins).oob_score_ == pytest.approx(0.5, abs=0.04) and memoriser.score(X_NEW, coins) > 0.6
    )


def test_strengths_can_be_fixed_searched_or_turned_off():
    model = LeanRegressor(dropout=0.25, l1=None, weight_decay=leanfit.Range(0.5, 0.9), linear_member=False, **QUICK)
    tried = pd.DataFrame(model.fit(X, NUMBER).search_)
    assert set(tried.dropout) == {0.25} and set(tried.l1) == {0} and set(tried.member) == {"network"}
    assert (
        tried.weight_decay.between(0.5, 0.9).all()
        and tried.weight_decay.is_unique
        and tried.share.sum() == pytest.approx(1)
    )


@pytest.mark.parametrize(
    "option",
    [{"dropout": 1}, {"l1": -1}, {"effort": "max"}, {"metric": "rmse"}, {"cv": 1},
     {"threshold": "recall=2"}, {"positive": "maybe"}, {"hidden": 64}, {"time_limit": 0},
     {"class_weight": {"maybe": 2}}, {"device": "abacus"}, {"categorical": ["agee"]}],
    ids=str,
)  # fmt: skip
def test_a_bad_option_is_named(option):
    with pytest.raises(leanfit.LeanfitError, match=next(iter(option))):
        LeanClassifier(**QUICK | option).fit(X, LABEL)


def test_a_diverging_setting_is_reported_and_harms_no_other():
    with pytest.warns(UserWarning, match="diverged in [12] of"):
        model = LeanRegressor(learning_rate=leanfit.Range(1e-12, 1e12), **QUICK).fit(X, NUMBER)
    assert model.score(X_NEW, NUMBER_NEW) > 0.9


def test_a_time_limit_ends_an_endless_schedule():
    with pytest.warns(UserWarning, match="time limit"):
        model = LeanRegressor(time_limit=0.5, **QUICK | {"n_steps": 10**9}).fit(X, NUMBER)
    assert model.score(X_NEW, NUMBER_NEW) > 0.9


def test_the_seed_alone_decides_the_model_and_global_state_is_left_alone():
    def state():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),  # noqa: NPY002
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
        )

    def predictions(**options):
        return LeanClassifier(**QUICK | {"hidden": (128, 128)} | options).fit(X, LABEL).predict_proba(X)

    before, expected = state(), predictions()
    assert not np.array_equal(predictions(random_state=None), expected) and state() == before
    torch.set_num_threads(1)
    try:
        np.testing.assert_array_equal(predictions(), expected)
    finally:
        torch.set_num_threads(before[-1])


def test_prediction_from_many_threads_and_after_pickling(classifier):
    expected = classifier.predict_proba(X_NEW)
    with ThreadPoolExecutor(6) as pool:
        for got in pool.map(pickle.loads(pickle.dumps(classifier)).predict_proba, [X_NEW] * 12):
            np.testing.assert_array_equal(got, expected)


def test_pipeline_grid_search_and_sparse_input():
    x, y = linear_table(200, 6, 0.1, np.random.default_rng(0))
    pipeline = make_pipeline(StandardScaler(), LeanRegressor(linear_member=False, **QUICK))
    search = GridSearchCV(pipeline, {"leanregressor__dropout": [0.95, 0.0]}, cv=2, n_jobs=2).fit(x, y)
    assert search.best_params_ == {"leanregressor__dropout": 0.0}
    sparse = scipy.sparse.csr_array(x * (x > 0))
    np.testing.assert_array_equal(
        LeanRegressor(**QUICK).fit(sparse, y).predict(sparse),
        LeanRegressor(**QUICK).fit(sparse.toarray(), y).predict(sparse.toarray()),
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_model_trained_on_the_gpu_predicts_on_the_cpu():
    with warnings.catch_warnings(action="error"):
        model = LeanClassifier(device="cuda", linear_member=False, **QUICK).fit(X, LABEL)
    assert model.score(X_NEW, LABEL_NEW) > 0.8


def test_class_weights_do_not_bend_a_precision_aim():
    rare, new = (number > np.quantile(NUMBER_NEW, 0.9) for number in (NUMBER_NEW, NUMBER))
    model = LeanClassifier(class_weight="balanced", threshold="precision=0.9", **QUICK).fit(X_NEW, rare)
    assert new[model.predict(X)].mean() > 0.8


def test_a_splitter_that_cuts_through_groups_is_refused():
    with pytest.raises(leanfit.SettingError, match="both sides"):
        LeanRegressor(**QUICK | {"cv": RepeatedKFold(n_splits=2, n_repeats=1)}).fit(X, NUMBER, groups=X.index // 10)


@pytest.mark.filterwarnings("ignore:.*have no target")
@pytest.mark.parametrize("labels", [["a", "b", np.nan, "b"] * 100, pd.Series([1, 2, None, 2] * 100, dtype="Int64")])
def test_a_gap_is_no_class_changes_no_type_and_is_not_scored(labels):
    model = LeanClassifier(**QUICK).fit(X, labels)
    assert repr(model.classes_.tolist()) in ("['a', 'b']", "[1, 2]")
    assert model.score(X, labels) == pytest.approx((model.predict(X) == pd.Series(labels))[X.index % 4 != 2].mean())


def test_a_fit_that_fails_leaves_the_earlier_model():
    model = LeanRegressor(**QUICK).fit(X, NUMBER)
    expected = model.predict(X)
    with pytest.raises(leanfit.DataError, match="finite"):
        model.fit(X.assign(other=np.inf), NUMBER)
    np.testing.assert_array_equal(model.predict(X), expected)
