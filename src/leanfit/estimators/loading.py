"""`leanfit.load`."""

from pathlib import Path
from typing import Any

from leanfit.errors import ModelFileError
from leanfit.estimators.bags import BagClassifier, BagRegressor
from leanfit.estimators.classifier import LeanClassifier
from leanfit.estimators.multitask import LeanMultiTask
from leanfit.estimators.pictures.classifier import LeanImageClassifier
from leanfit.estimators.regressor import LeanRegressor
from leanfit.estimators.saving import Saved, read_model

_ESTIMATORS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (LeanClassifier, LeanRegressor, LeanMultiTask, BagClassifier, BagRegressor, LeanImageClassifier)
}


def restore(saved: Saved) -> Any:
    try:
        return _ESTIMATORS[saved.estimator].restore(saved)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise ModelFileError(f"The model is damaged: {error}") from error


def load(folder: str | Path) -> Any:
    """The fitted estimator that `save` or `leanfit train` wrote. Loading runs none of its author's code."""
    return restore(read_model(folder))
