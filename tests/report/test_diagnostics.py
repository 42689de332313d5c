import numpy as np
import pytest
from sample_reports import class_predictions
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, confusion_matrix, precision_recall_curve

from leanfit.report import diagnostics
from leanfit.report.content import ClassPredictions, NumberPredictions


@pytest.mark.parametrize("decimals", [1, 8], ids=["ties", "no ties"])
def test_precision_recall_matches_scikit_learn(decimals):
    predictions = class_predictions("ab", 2000)
    positive, probability = predictions.truth == 1, predictions.probabilities[:, 1].round(decimals)
    curve = diagnostics.precision_recall(positive, probability)
    precision, recall, _ = precision_recall_curve(positive, probability)
    assert curve.average_precision == pytest.approx(average_precision_score(positive, probability))
    assert set(curve.precision + 1j * curve.recall) <= set(precision + 1j * recall)
    assert curve.recall[-1] == 1


def test_calibration_matches_scikit_learn():
    predictions = class_predictions("ab", 2000)
    positive, probability = predictions.truth == 1, predictions.probabilities[:, 1]
    expected = calibration_curve(positive, probability, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(diagnostics.calibration(positive, probability), expected[::-1])


def test_confusion_matches_scikit_learn():
    predictions = class_predictions("abcd", 300)
    expected = confusion_matrix(predictions.truth, predictions.predicted)
    np.testing.assert_array_equal(diagnostics.confusion(predictions).counts, expected)


def test_rare_classes_are_pooled_but_their_mistakes_are_named():
    truth, predicted = np.array([3, 3, 3, 1, 1, 0, 2]), np.array([3, 0, 0, 1, 1, 0, 3])
    predictions = ClassPredictions("abcd", truth, predicted, np.eye(4)[predicted], None, None)
    confusion = diagnostics.confusion(predictions, limit=2)
    assert confusion.labels == ["b", "d", "2 others"]
    assert confusion.counts.tolist() == [[2, 0, 0], [0, 1, 2], [0, 1, 1]]
    assert diagnostics.commonest_mistakes(predictions) == [("d", "a", 2), ("c", "d", 1)]


def test_wildest_rows_come_worst_first():
    predictions = NumberPredictions(np.array([1, 2, 3, 4]), np.array([1.5, -7, np.nan, 9]), "abcd")
    assert diagnostics.wildest_rows(predictions, limit=3).tolist() == [2, 1, 3]
