import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error
from tables import QUICK, customers

import leanfit
from leanfit import LeanClassifier, LeanMultiTask, LeanRegressor

X, LABEL, NUMBER = customers()
X_NEW, LABEL_NEW, NUMBER_NEW = customers(600, seed=1)
LONGER = QUICK | {"n_steps": 250, "hidden": (48, 48), "linear_member": False}


def test_mixed_targets_with_half_of_each_missing(tmp_path):
    y = pd.concat([LABEL.where(X.index % 2 == 0), NUMBER.where(X.index % 2 == 1)], axis=1)
    LeanMultiTask(**QUICK).fit(X, y).save(tmp_path)
    model = leanfit.load(tmp_path)
    answers = model.predict(X_NEW)
    assert (answers.churned == LABEL_NEW).mean() > 0.82 and root_mean_squared_error(
        NUMBER_NEW, answers.spend
    ) < 0.4 * NUMBER.std()
    assert model.predict_proba(X_NEW)["churned"].columns.tolist() == ["no", "yes"]
    assert model.score(X_NEW, pd.concat([NUMBER_NEW, LABEL_NEW], axis=1)) > 0.85


def test_a_two_dimensional_y():
    labels = np.c_[LABEL == "yes", NUMBER > 110, X.member].astype(int)
    model = LeanClassifier(**QUICK).fit(X, labels)
    assert (model.predict(X) == labels).mean() > 0.9 and [own.shape for own in model.predict_proba(X)] == [(400, 2)] * 3
    numbers = np.c_[NUMBER, -1000 * NUMBER]
    assert LeanRegressor(**QUICK).fit(X, numbers).score(X, numbers) > 0.9


def related(rows, seed):
    """Two targets that read one hidden curve; the first has few labels."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.uniform(-2, 2, (rows, 4)), columns=list("abcd"))
    curve = np.sin(2 * x.a) * x.b + x.c * x.d
    return x, pd.DataFrame({"scarce": 2 * curve + rng.normal(size=rows) / 10, "plenty": curve})


def test_an_auxiliary_column_helps_and_is_never_needed_to_predict():
    (x, y), (new, truth) = related(1200, 0), related(500, 1)
    scarce = y.scarce.where(x.index < 80)
    helped = LeanRegressor(auxiliary=["plenty"], **LONGER).fit(x.assign(plenty=y.plenty), scarce)
    alone = LeanRegressor(**LONGER).fit(x[:80], scarce[:80])
    assert 1 - helped.score(new, truth.scarce) < 0.5 * (1 - alone.score(new, truth.scarce))
    np.testing.assert_array_equal(helped.predict(new.assign(plenty=99.0)), helped.predict(new))


def test_the_ledger_shows_for_each_task_whether_sharing_helped():
    x, y = related(1500, 0)
    frame = (
        LeanRegressor(**LONGER)
        .ablate(x, y.assign(scarce=y.scarce.where(x.index < 150)))
        .to_frame()
        .set_index("regularizer")
    )
    assert (
        frame.low["sharing, for scarce"] > 0
        and frame.gain["sharing, for plenty"] < frame.gain["sharing, for scarce"] / 3
    )


def clusters(rows, seed):
    """Eight noisy clusters in many columns, which unlabelled rows reveal."""
    centres, rng = np.random.default_rng(0).normal(size=(8, 30)), np.random.default_rng(seed)
    cluster = rng.integers(8, size=rows)
    return centres[cluster] + 1.3 * rng.normal(size=(rows, 30)), cluster % 2


def test_unlabelled_rows_help_through_shared_layers_and_have_their_line():
    (x, y), (more, _), (new, truth) = clusters(40, 1), clusters(3000, 2), clusters(2000, 3)
    alone = LeanClassifier(**LONGER).fit(x, y)
    helped = LeanClassifier(**LONGER).fit(x, y, X_unlabeled=more)
    assert 1 - helped.score(new, truth) < 0.85 * (1 - alone.score(new, truth))
    assert (
        min(own["unlabeled_weight"] for own in helped.search_)
        == 0
        < max(own["unlabeled_weight"] for own in helped.search_)
    )
    assert "unlabelled rows" in LeanClassifier(**QUICK).ablate(x, y, X_unlabeled=more).to_frame().regularizer.tolist()


@pytest.mark.parametrize("name", ["noise", "mixup", "swap"])
def test_augmentation_is_searched_changes_the_model_and_leaks_nothing(name):
    plain, model = (LeanClassifier(**LONGER, **{name: strength}).fit(X, LABEL) for strength in (0, "auto"))
    assert len({own[name] for own in model.search_}) == 3 and model.score(X_NEW, LABEL_NEW) > 0.82
    assert not np.allclose(plain.predict_proba(X), model.predict_proba(X), atol=1e-3)
    coins = np.random.default_rng(0).integers(2, size=600)
    assert LeanClassifier(**LONGER, **{name: 0.5}).fit(X_NEW, coins).validation_loss_ > 0.67
