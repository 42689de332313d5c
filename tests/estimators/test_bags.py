import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks
from tables import QUICK, customers
from torch import nn

import leanfit
from leanfit import BagClassifier, BagRegressor, LeanClassifier
from leanfit.storage.estimators import Foreign

X, LABEL, NUMBER = customers(300)
X_NEW, LABEL_NEW, NUMBER_NEW = customers(600, seed=1)
COINS = np.random.default_rng(0).integers(2, size=600)


# A tree that is grown in full ignores class weights, so the classifier's has a limit.
@parametrize_with_checks(
    [BagClassifier(DecisionTreeClassifier(min_weight_fraction_leaf=0.01), n_members=4), BagRegressor(n_members=4)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def two_layers(n_inputs, n_outputs):
    return nn.Sequential(nn.Linear(n_inputs, 8), nn.Tanh(), nn.Linear(8, n_outputs))


@pytest.mark.parametrize("combine", ["mean", "vote", "greedy", "selector"])
def test_the_book_s_bag_learns_a_raw_frame_and_saves_without_pickle(tmp_path, combine):
    bag = BagClassifier(
        [SVC(), DecisionTreeClassifier(), LeanClassifier(**QUICK)], n_members=6, combine=combine, random_state=0
    )
    assert bag.fit(X, LABEL).score(X_NEW, LABEL_NEW) > 0.82 and 0.7 < bag.oob_score_ < 0.97
    members = pd.DataFrame(bag.members_)
    assert members.model.tolist() == [
        "SVC",
        "DecisionTreeClassifier",
        "LeanClassifier",
    ] * 2 and members.weight.sum() == pytest.approx(1)
    bag.save(tmp_path)
    np.testing.assert_array_equal(leanfit.load(tmp_path).predict_proba(X_NEW), bag.predict_proba(X_NEW))


def test_every_named_member_on_folds_and_distilled_into_one_network(tmp_path):
    bag = BagRegressor(["linear", "svm", "tree", "boosting", "forest"], cv=2, combine="greedy", random_state=0).fit(
        X, NUMBER
    )
    bag.save(tmp_path)
    student = leanfit.load(tmp_path).distill(X)
    assert (
        len(bag.members_["model"]) == 10 and min(bag.score(X_NEW, NUMBER_NEW), student.score(X_NEW, NUMBER_NEW)) > 0.9
    )
    student.to_onnx(tmp_path / "student.onnx")
    with pytest.raises(leanfit.SettingError, match="Distill it"):
        bag.to_onnx(tmp_path / "bag.onnx")


def test_pytorch_modules_are_members_and_say_why_they_cannot_be_saved(tmp_path):
    bag = BagClassifier([two_layers, nn.Sequential(nn.LazyLinear(2))], n_members=2, random_state=0).fit(X, LABEL)
    assert pickle.loads(pickle.dumps(bag)).score(X_NEW, LABEL_NEW) > 0.82
    with pytest.raises(leanfit.ModelFileError, match="Sequential can only be stored by pickling"):
        bag.save(tmp_path)
    assert not list(tmp_path.iterdir())


class Remembers(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.y_ = y.round().astype(int)
        return self

    def predict(self, X):
        return np.full(len(X), self.y_.mean())


def test_samples_are_as_large_as_the_data_and_out_of_bag_rows_are_the_rest():
    y = np.arange(100.0, 140)
    bag = BagRegressor(Remembers(), n_members=3, random_state=0).fit(y[:, None], y)
    samples = [member.y_ for member in bag.model_.blend.models[0].models.objects]
    assert [len(sample) for sample in samples] == [40] * 3 and all(20 <= len(set(sample)) <= 31 for sample in samples)
    expected = np.array([np.mean([own.mean() for own in samples if row not in own] or np.nan) for row in y])
    np.testing.assert_allclose(bag.oob_prediction_, expected)
    assert np.isnan(expected).any() and bag.oob_score_ == pytest.approx(
        r2_score(y[expected > 0], expected[expected > 0])
    )
    means = [sample.mean() for sample in samples]
    assert (bag.predict([[0]])[0], bag.disagreement([[0]])[0]) == pytest.approx((np.mean(means), np.std(means)))


def test_a_member_whose_sample_lacks_a_class_still_lines_up():
    x = np.r_[-9.0, np.linspace(1, 2, 20), np.linspace(5, 6, 20)][:, None]
    y = np.array(["a"] + ["b"] * 20 + ["c"] * 20)
    bag = BagClassifier([LogisticRegression(), SVC(), "tree"], n_members=18, random_state=0).fit(x, y)
    assert {len(member.classes_) for member in bag.model_.blend.models[0].models.objects} == {2, 3}
    assert bag.predict([[1.5], [5.5]]).tolist() == ["b", "c"]


def test_the_selector_finds_who_is_right_where():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3000, 7))
    y = np.where(x[:, 0] > 0, x[:, 1] > 0, x[:, 2] > 0).astype(int)

    class Looks(ClassifierMixin, BaseEstimator):
        def __init__(self, column=0):
            self.column = column

        def fit(self, X, y):
            self.classes_ = np.unique(y)
            return self

        def predict(self, X):
            return (X[:, self.column] > 0).astype(int)

    mean, selector = (
        BagClassifier([Looks(1), Looks(2)], n_members=4, combine=how, random_state=0).fit(x[:1500], y[:1500])
        for how in ("mean", "selector")
    )
    assert (
        selector.score(x[1500:], y[1500:])
        > 0.94
        > 0.8
        > max(mean.score(x[1500:], y[1500:]), *selector.members_["score"])
    )
    assert (selector.selected_member(x[1500:]) % 2 == (x[1500:, 0] < 0)).mean() > 0.85


@pytest.mark.parametrize("combine", ["mean", "greedy", "selector"])
def test_coin_flips_score_nothing_out_of_bag(combine):
    bag = BagClassifier(["tree", KNeighborsClassifier(1)], n_members=10, combine=combine, random_state=0).fit(
        X_NEW, COINS
    )
    assert bag.oob_score_ == pytest.approx(0.5, abs=0.06) and bag.score(X_NEW, COINS) > 0.7


def test_the_ledger_credits_bagging_and_the_better_model():
    frame = (
        BagRegressor([DecisionTreeRegressor(), LinearRegression()], random_state=0)
        .ablate(X, NUMBER)
        .to_frame()
        .set_index("regularizer")
    )
    assert (
        frame.low["bagging"] > 0
        and frame.low["the LinearRegression members"] > 0 > frame.high["the DecisionTreeRegressor members"]
    )


def test_a_failing_member_is_named_with_its_error():
    with pytest.raises(leanfit.TrainingError, match=r"Member 1 \(SVC\) failed.*'C' parameter"):
        BagClassifier(["tree", SVC(C=-1)], n_members=2).fit(X, LABEL)
    with pytest.raises(leanfit.SettingError, match="Did you mean 'forest'"):
        BagClassifier("forrest").fit(X, LABEL)


def test_a_stored_tree_with_wild_indices_or_a_strange_type_is_refused():
    import skops.io

    tree = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    tree.tree_.children_left[0] = 99
    with pytest.raises(ValueError, match="out of range"):
        Foreign.from_bytes(Foreign([tree]).to_bytes())
    with pytest.raises(ValueError, match="cannot be read"):
        Foreign.from_bytes(skops.io.dumps([Remembers()]))
