import numpy as np
import pytest
from scipy import stats
from sklearn import linear_model, metrics

from leanfit.data.copies import join_copies
from leanfit.data.splits import Structure
from leanfit.data.targets import Task
from leanfit.ensembles.blend import fit_power, greedy_shares, sharpened
from leanfit.ensembles.decisions import choose_threshold
from leanfit.ensembles.ledger import Comparison
from leanfit.ensembles.linear import Solver
from leanfit.ensembles.metrics import class_scores, number_scores
from leanfit.ensembles.plans import bootstrap_plan, fold_plan
from leanfit.errors import DataError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 12)) @ (np.eye(12) + 0.3 * RNG.normal(size=(12, 12))) + 1
NUMBERS = X[:, 0] - 2 * X[:, 1] + RNG.normal(size=200)
WEIGHTS = RNG.uniform(0.5, 2, 200)
WEIGHTS /= WEIGHTS.mean()


@pytest.mark.parametrize(
    ("reference", "n_classes", "lasso"),
    [
        (linear_model.Ridge(0.05 * 200), 0, False),
        (linear_model.Lasso(0.05, tol=1e-10), 0, True),
        (linear_model.LogisticRegression(C=0.1, tol=1e-10, max_iter=999), 2, False),
        (linear_model.LogisticRegression(C=0.1, tol=1e-10, max_iter=999), 3, False),
        (linear_model.LogisticRegression(C=0.1, tol=1e-8, max_iter=9999, l1_ratio=1, solver="saga"), 2, True),
    ],
)
def test_the_linear_member_is_scikit_learns(reference, n_classes, lasso):
    y = np.digitize(NUMBERS, [-1, 1][: n_classes - 1]) if n_classes else NUMBERS
    targets = np.eye(3)[y] if n_classes == 3 else y[:, None].astype(float)
    weights, _ = Solver(X, targets, WEIGHTS, n_classes > 0, lasso).solve(0.05, 5000, 1e-14)
    expected = np.atleast_2d(reference.fit(X, y, WEIGHTS).coef_)
    np.testing.assert_allclose(weights.T, expected, atol=2e-4)
    np.testing.assert_array_equal(weights.T == 0, expected == 0)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_scores_are_scikit_learns(n_classes):
    p, y = RNG.dirichlet(np.ones(n_classes), 40).repeat(5, 0), RNG.integers(n_classes, size=200)
    picks, binary, weighted = p.argmax(1), n_classes == 2, {"sample_weight": WEIGHTS}
    average = "binary" if binary else "macro"
    assert class_scores(Task("y", np.arange(n_classes)), p, picks, y, WEIGHTS, 1 if binary else None) == pytest.approx(
        {
            "log_loss": metrics.log_loss(y, p, **weighted),
            "accuracy": metrics.accuracy_score(y, picks, **weighted),
            "auc": metrics.roc_auc_score(y, p[:, 1] if binary else p, multi_class="ovr", **weighted),
            "precision": metrics.precision_score(y, picks, average=average, **weighted),
            "recall": metrics.recall_score(y, picks, average=average, **weighted),
        }
    )
    functions = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    assert list(number_scores(X[:, 0], NUMBERS, WEIGHTS).values()) == pytest.approx(
        [f(NUMBERS, X[:, 0], **weighted) for f in functions]
    )


def test_the_interval_is_the_paired_t_interval_over_groups():
    with_all, without = RNG.random(200), RNG.random(200)
    gain = Comparison(with_all, np.ones(200), np.arange(200) // 4).gain("part", without)
    expected = stats.ttest_rel(without.reshape(-1, 4).mean(1), with_all.reshape(-1, 4).mean(1)).confidence_interval()
    assert (gain.low, gain.high) == pytest.approx(tuple(expected))


def test_the_interval_of_an_rmse_covers_95_percent():
    covered = 0
    for _ in range(400):
        gain = Comparison(RNG.normal(0, 1, 300) ** 2, np.ones(300), np.arange(300), root=True).gain(
            "", RNG.normal(0, 3, 300) ** 2
        )
        covered += gain.low < 2 < gain.high
    assert 0.92 < covered / 400 < 0.98


def test_calibration_undoes_overconfidence():
    truth = RNG.dirichlet(np.ones(3), 20_000)
    labels = (RNG.random((20_000, 1)) > truth.cumsum(1)).sum(1)
    assert fit_power(sharpened(truth, 2.0), labels, np.ones(20_000)) == pytest.approx(0.5, abs=0.02)


def test_greedy_selection_finds_the_mix():
    candidates = RNG.normal(size=(4, 500, 1))
    wanted = 0.75 * candidates[0] + 0.25 * candidates[2]
    assert greedy_shares(candidates, lambda p: np.square(p - wanted).mean((-1, -2))).tolist() == [0.75, 0, 0.25, 0]


def test_thresholds_meet_their_aims():
    scores = RNG.random(500)
    positive = RNG.random(500) < scores
    precision, recall, cuts = metrics.precision_recall_curve(positive, scores)
    assert choose_threshold("recall", 0.8, scores, positive, np.ones(500)) == (cuts[recall[:-1] >= 0.8].max(), None)
    assert choose_threshold("precision", 0.8, scores, positive, np.ones(500)) == (
        cuts[precision[:-1] >= 0.8].min(),
        None,
    )


def test_folds_keep_groups_whole_and_spread_rare_classes():
    groups, strata = np.arange(300) // 3, (np.arange(300) < 15).astype(int)
    plan = fold_plan(Structure(groups, strata), 5, RNG)
    assert (plan.training + plan.validation == 1).all() and (plan.validation.sum(0) == 1).all()
    assert (plan.validation @ strata).tolist() == [3] * 5 and plan.validation.sum(1).tolist() == [60] * 5
    assert (plan.validation.reshape(5, -1, 3).std(2) == 0).all()


def test_in_time_order_folds_validate_only_on_later_rows():
    time = RNG.integers(60, size=300)
    plan = fold_plan(Structure(np.arange(300), np.zeros(300, int), time), 5, RNG)
    assert plan.n_folds == 5
    assert all(
        time[own > 0].max() < time[later].min() for own, later in zip(plan.training, plan.validation, strict=True)
    )


def test_a_bootstrap_keeps_training_validation_and_unseen_rows_apart():
    plan = bootstrap_plan(Structure(np.arange(700), np.zeros(700, int)), 8, RNG, None)
    assert ((plan.training > 0).astype(int) + plan.validation + plan.unseen == 1).all()
    assert (plan.training.sum(1) == 600).all() and plan.unseen.sum() / 8 / 600 == pytest.approx(np.exp(-1), abs=0.02)


def test_copies_share_a_group_but_chance_repeats_do_not():
    table = X.astype(np.float32)
    groups = join_copies(np.vstack([table, table, table]), np.arange(600))
    assert groups.tolist() == list(range(200)) * 3
    assert join_copies(RNG.integers(3, size=(600, 3)).astype(np.float32), np.arange(600)).max() == 599


def test_with_time_and_groups_training_is_both_earlier_and_of_other_groups():
    time, strata = np.arange(300), np.zeros(300, int)
    groups = (time + RNG.integers(20, size=300)) // 20
    plan = fold_plan(Structure(groups, strata, time), 3, RNG)
    for trained, later in zip(plan.training > 0, plan.validation, strict=True):
        assert time[trained].max() < time[later].min() and not set(groups[trained]) & set(groups[later])
    with pytest.raises(DataError, match="every group goes on to the end"):
        fold_plan(Structure(time % 5, strata, time), 3, RNG)


def test_a_blank_row_in_every_group_does_not_join_the_groups():
    table = X.astype(np.float32)
    table[::20] = np.nan
    assert join_copies(table, np.arange(200) // 20).max() == 9
