"""`LeanImageClassifier`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from leanfit.data.pictures.finding import Listing, is_path, list_pictures, scoring_part, teaching_part
from leanfit.data.pictures.store import Pictures
from leanfit.ensembles.ledger import Ledger
from leanfit.errors import DataError, SettingError
from leanfit.estimators.bags import BagClassifier
from leanfit.estimators.base import TableEstimator
from leanfit.estimators.pictures.gathering import Gathered, parts_of, some
from leanfit.estimators.pictures.parameters import PictureParameters
from leanfit.estimators.pictures.predicting import labelled_rows, predictions_of, read_pictures
from leanfit.estimators.saving import Saved, storable, write_model
from leanfit.report.progress import Progress, progress_bar


class LeanImageClassifier(ClassifierMixin, PictureParameters):
    """Classifies pictures, with a small convolutional network or with a bag of heads on a pretrained backbone.

    `X` is a folder, a list of paths, Pillow images or arrays, or one array or tensor of pictures. It takes the
    parameters of `PictureParameters`.

    Attributes:
        learner_: The fitted estimator inside, with `setting_`, `search_` or `members_`, and `validation_loss_`.
        left_out_: A sentence for each picture that could not be read, and for all else that was left out.
    """

    def _gather_and_warn(self, parts: dict[str, Listing], sample_weight: Any, groups: Any) -> Gathered:
        with progress_bar(self.verbose) as progress:
            gathered = self.gather(parts, progress, sample_weight, groups)
        if n_unlabelled := int(pd.isna(next(iter(gathered.rows.targets.values()))).sum()):
            warnings.warn(f"{n_unlabelled:,} pictures have no label, and were left out.", stacklevel=3)
        if gathered.unreadable:
            warnings.warn(some(gathered.unreadable, " "), stacklevel=3)
        return gathered

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Train. A picture that cannot be read is named in a warning, and left out.

        Args:
            X: Pictures, or with no `y` a folder that has a folder for each class. If that has `train/`, only
                those train: `test/`, or failing that `val/`, is kept for `score`, and `val/` beside `test/` validates.
            y: A label for each picture.
            sample_weight: A weight for each picture.
            groups: Pictures of one group, such as a patient, stay on one side of every split.
            X_val: Your own validation pictures, in place of some held out.
            y_val: Their labels, unless `X_val` is a folder.
        """
        if X_val is None and y_val is not None:
            raise DataError("Give X_val with y_val.")
        parts = parts_of(X, y)
        if X_val is not None:
            given = parts_of(X_val, y_val)
            parts["val"] = given.get("val") or given.get("test") or given["train"]
        gathered = self._gather_and_warn(parts, sample_weight, groups)
        learner = self.learner(gathered.rows.X.reader.framing.shape)
        try:
            learner.fit_gathered(gathered.rows)
        finally:  # After Ctrl-C it has its best model so far.
            if hasattr(learner, "model_"):
                self.learner_, self.left_out_ = learner, gathered.unreadable + gathered.notes
        return self

    def ablate(self, X: Any, y: Any = None, groups: Any = None, *, sample_weight: Any = None) -> Ledger:
        """What each regularizer bought, measured by training again and scoring on pictures that were never seen."""
        gathered = self._gather_and_warn(parts_of(X, y), sample_weight, groups)
        return self.learner(gathered.rows.X.reader.framing.shape).ablate_gathered(gathered.rows, gathered.test)

    @property
    def classes_(self) -> Any:
        return self.learner_.classes_

    def _fitted(self) -> Any:
        check_is_fitted(self, "learner_")
        return self.learner_

    def _read(self, X: Any) -> Pictures:
        with progress_bar(self.verbose) as progress:
            return read_pictures(self._fitted().model_, list_pictures(X).items, self.device, self.precision, progress)

    def predict_frame(self, X: Any) -> pd.DataFrame:
        """`file`, `prediction`, `probability_LABEL` for each class, and the `problem` of an unreadable picture."""
        return predictions_of(self._fitted().model_, self._read(X))

    def _predictions(self, X: Any) -> pd.DataFrame:
        frame = self.predict_frame(X)
        if len(bad := frame.dropna(subset="problem")):
            problems = [f"{name} has no prediction: {why}." for name, why in zip(bad.file, bad.problem, strict=True)]
            warnings.warn(some(problems, " "), stacklevel=3)
        return frame

    def predict_proba(self, X: Any) -> np.ndarray:
        """(pictures, classes), in the order of `classes_`. An unreadable picture gives NaN, and a warning."""
        return self._predictions(X).iloc[:, 2:-1].to_numpy()

    def predict(self, X: Any) -> np.ndarray:
        """A label for each picture; a folder's come in the order of their paths. An unreadable one gives None."""
        frame = self._predictions(X)
        if frame.problem.isna().all():
            return frame.prediction.to_numpy(self.classes_.dtype)
        return frame.prediction.astype(object).where(frame.problem.isna(), None).to_numpy()

    def _labelled(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        listing = scoring_part(X) if y is None and is_path(X) else parts_of(X, y)["train"]
        rows, left_out = labelled_rows(self._read(listing.items), listing.labels, sample_weight)
        if left_out:
            warnings.warn(some(left_out, " "), stacklevel=3)
        return rows

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy. For a folder with `test/` or `val/`, on those pictures."""
        return float(self._fitted().score_gathered(self._labelled(X, y, sample_weight)))

    def selected_member(self, X: Any) -> np.ndarray:
        """With `combine="selector"`, the position in `learner_.members_` of the member that answers each picture."""
        if not isinstance(self._fitted(), BagClassifier):
            raise SettingError("Only a bag of members, with combine='selector', picks a member.")
        return self._fitted().selected_member(self._read(X))

    def distill(self, X: Any, sparsity: float = 0.9, *, X_test: Any = None, y_test: Any = None) -> Self:
        """A new estimator with one sparse network, taught on the pictures `X`. A backbone stays as it is.

        Its `distillation_` compares the two; their losses too, given `X_test` and `y_test` or a labelled folder.
        """
        if X_test is None and y_test is not None:
            raise DataError("Give X_test with y_test.")
        test = None if X_test is None else self._labelled(X_test, y_test)
        with progress_bar(self.verbose) as progress:
            return self.distill_rows(self._read(teaching_part(X).items), sparsity, test, progress)

    def distill_rows(self, pictures: Pictures, sparsity: float, test: Any, progress: Progress) -> Self:
        student = self._fitted().distill_rows(pictures[pictures.readable()], sparsity, test, progress)
        return self.restore(self.saved_with(student))

    @property
    def distillation_(self) -> Any:
        return self.learner_.distillation_

    def to_onnx(self, path: str | Path) -> None:
        """Write the model as one ONNX file, and beside it the input schema and a script that runs it."""
        self._fitted().to_onnx(path)

    def saved_with(self, learner: TableEstimator) -> Saved:
        parameters = {name: storable(value) for name, value in self.get_params(deep=False).items()}
        parameters["backbone"] = None if self.backbone is None else str(self.backbone)
        return replace(learner.saved(), estimator=type(self).__name__, parameters=parameters)

    def saved(self) -> Saved:
        return self.saved_with(self._fitted())

    def save(self, folder: str | Path) -> None:
        """Write a model folder for `leanfit.load`, with any backbone in it."""
        write_model(folder, self.saved())

    @classmethod
    def restore(cls, saved: Saved) -> Self:
        estimator = cls(**saved.parameters)
        estimator.learner_ = estimator.learner(saved.model.encoder.reader.framing.shape).holding(saved)
        return estimator
