import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, root_mean_squared_error
from tables import QUICK, customers

import leanfit

X, LABEL, NUMBER = customers(600)
X_NEW, LABEL_NEW, NUMBER_NEW = customers(1000, seed=1)


def test_a_pruned_bag_reaches_its_sparsity_and_predicts_as_its_dense_form_does(tmp_path):
    model = leanfit.LeanClassifier(
        sparsity=0.8, linear_member=False, **QUICK | {"hidden": (48, 48), "n_steps": 200}
    ).fit(X, LABEL)
    (committee,), table = model.model_.blend.committees, model.model_.encode(X_NEW)
    zeros = torch.cat([layer.weight.flatten(1) for layer in committee.network.stack], 1) == 0
    np.testing.assert_allclose(zeros.float().mean(1), 0.8, atol=0.002)
    dense = committee.network(torch.from_numpy(committee.features(table, np.arange(1000)))).softmax(-1).detach()
    assert committee._chains is not None
    np.testing.assert_allclose(next(committee.each(table, model.model_.tasks))[1], dense, atol=1e-5)
    model.save(tmp_path)
    assert next(tmp_path.glob("*.safetensors")).stat().st_size < 2 * zeros.numel()
    np.testing.assert_array_equal(leanfit.load(tmp_path).predict_proba(X_NEW), model.predict_proba(X_NEW))
    assert model.score(X_NEW, LABEL_NEW) > 0.85


def test_a_few_rows_are_encoded_as_many_are():
    plain = X.drop(columns="joined").astype({"plan": "category"})
    model = leanfit.LeanRegressor(**QUICK).fit(plain, NUMBER)
    one_by_one = [model.predict(plain[row : row + 1])[0] for row in range(60)]
    np.testing.assert_allclose(one_by_one, model.predict(plain[:60]), rtol=1e-6)


def test_a_student_keeps_the_bag_s_loss_in_far_fewer_bytes(tmp_path):
    bag = leanfit.LeanClassifier(random_state=0, threshold=0.3, linear_member=False).fit(X, LABEL)
    student = bag.distill(X, 0.9, X_test=X_NEW, y_test=LABEL_NEW)
    report = student.distillation_
    assert report.loss == pytest.approx([log_loss(LABEL_NEW, model.predict_proba(X_NEW)) for model in (bag, student)])
    assert (
        report.loss[1] < 1.04 * report.loss[0] and report.bytes[1] < report.bytes[0] / 10 and student.threshold_ == 0.3
    )
    student.save(tmp_path)
    np.testing.assert_array_equal(leanfit.load(tmp_path).predict_proba(X_NEW), student.predict_proba(X_NEW))


def test_a_bag_that_is_smaller_than_a_student_is_kept():
    x = np.random.default_rng(0).normal(size=(100, 3))
    bag = leanfit.LeanRegressor(**QUICK).fit(x, x.sum(1))
    np.testing.assert_array_equal(bag.distill(x).predict(x), bag.predict(x))


def test_without_test_rows_only_agreement_is_reported():
    bag = leanfit.LeanRegressor(linear_member=False, **QUICK | {"hidden": (64, 64)}).fit(X, NUMBER)
    student = bag.distill(X)
    assert student.distillation_.loss is None and student.distillation_.agreement > 0.98
    assert "test" not in repr(student.distillation_)
    assert root_mean_squared_error(bag.predict(X_NEW), student.predict(X_NEW)) < 0.1 * NUMBER.std()
