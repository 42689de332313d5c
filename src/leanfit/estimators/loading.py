"""`leanfit.load`."""

from pathlib import Path
from typing import Any

from leanfit.errors import ModelFileError
from leanfit.estimators.classifier import LeanClassifier
from leanfit.estimators.regressor import LeanRegressor
from leanfit.estimators.saving import read_model

_ESTIMATORS: dict[str, Any] = {kind.__name__: kind for kind in (LeanClassifier, LeanRegressor)}


def load(folder: str | Path) -> Any:
    """The fitted estimator that `save` or `leanfit train` wrote. Loading runs none of its author's code."""
    saved = read_model(folder)
    try:
        return _ESTIMATORS[saved.estimator].restore(saved)
    except (LookupError, TypeError, AttributeError) as error:
        raise ModelFileError(f"The model in {folder} is damaged: {error}") from error
