"""`LeanImageClassifier`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from leanfit.data.pictures.finding import Listing, is_path, list_pictures, scoring_part, teaching_part
from leanfit.data.pictures.framing import LARGEST_SIDE, SMALLEST_SIDE, Framing
from leanfit.data.pictures.store import Pictures
from leanfit.ensembles.efforts import Options
from leanfit.ensembles.ledger import Ledger
from leanfit.errors import DataError, SettingError, check_count
from leanfit.estimators.bags import BagClassifier
from leanfit.estimators.base import TableEstimator
from leanfit.estimators.pictures.gathering import Gathered, gather_parts, parts_of, some
from leanfit.estimators.pictures.learners import ConvLearner, FeatureLearner
from leanfit.estimators.pictures.predicting import labelled_rows, predictions_of, read_pictures
from leanfit.estimators.pictures.reader import PictureReader
from leanfit.estimators.saving import Saved, storable, write_model
from leanfit.networks.backbone import Backbone
from leanfit.regularizers.geometry import views
from leanfit.report.progress import Progress, progress_bar

Auto = Literal["auto"]
# Each strength of the network that is trained from scratch, and the most that it may be.
_STRENGTHS = {
    "augment": 2, "cutout": 1, "cutmix": 100, "mixup": 100, "label_smoothing": 0.99, "weight_decay": 10,
    "dropout": 0.99, "sparsity": 0.999, "learning_rate": 1e6,
}  # fmt: skip
_FOR_A_HEAD = ("weight_decay", "dropout", "mixup", "sparsity", "learning_rate")
_SHARED = (
    "metric",
    "class_weight",
    "threshold",
    "positive",
    "time_limit",
    "device",
    "precision",
    "random_state",
    "verbose",
)


@dataclass(repr=False, eq=False, kw_only=True)
class LeanImageClassifier(ClassifierMixin, BaseEstimator):
    """Classifies pictures, with a small convolutional network or with a bag of heads on a pretrained backbone.

    `X` is a folder, a list of paths, Pillow images or arrays, or one array or tensor of pictures. A strength is
    "auto" to follow the number of pictures, or a number; 0 turns it off. `metric`, `class_weight`, `threshold`,
    `positive`, `time_limit`, `device`, `precision`, `random_state` and `verbose` are as for `LeanClassifier`.

    Args:
        backbone: A name on the Hugging Face Hub, such as "facebook/dinov2-small", or a folder. Its features are
            computed once. None trains a network from scratch.
        size: About how many pixels a side the pictures are given. By default their own, up to 64, or the backbone's.
        effort: "fast", "default" or "thorough".
        views: Predict from the mean over this many slightly shifted views, mirrored too if flips were kept.
        members: Unlike models to bag, as for `BagClassifier`, such as ["net", "svm", "tree"]. From scratch, "net"
            sees the pictures and the others see 8 × 8 thumbnails.
        combine: With `members`: "mean", "vote", "greedy" or "selector".
        weight_decay: Decoupled decay of the weights.
        dropout: The drop probability before the last layer.
        mixup: Mixup's α.
        sparsity: The share of the network's or the heads' weights to prune.
        learning_rate: Muon's rate.
        early_stopping: Whether to keep the best weights.
        n_members: From scratch, how many networks to bag. By default 3 for under 10,000 pictures, and else 1.
        epochs: From scratch. By default the fewer the pictures, the more.
        flip: From scratch. "auto" keeps flips where they help on held-out pictures.
        augment: From scratch, the strength of `picture_policy`.
        cutout: From scratch, `Cutout`'s size.
        cutmix: From scratch, CutMix's α.
        label_smoothing: From scratch, its amount.

    Attributes:
        learner_: The fitted estimator inside, with `setting_`, `search_` or `members_`, and `validation_loss_`.
        left_out_: A sentence for each picture that could not be read, and for all else that was left out.
    """

    backbone: str | Path | None = None
    size: int | None = None
    effort: Literal["fast", "default", "thorough"] = "default"
    views: int = 1
    members: Sequence[Any] | None = None
    combine: str = "greedy"
    weight_decay: float | Auto = "auto"
    dropout: float | Auto = "auto"
    mixup: float = 0.0
    sparsity: float = 0.0
    learning_rate: float | Auto = "auto"
    early_stopping: bool = True
    n_members: int | None = None
    epochs: int | None = None
    flip: bool | Auto = "auto"
    augment: float | Auto = "auto"
    cutout: float | Auto = "auto"
    cutmix: float | Auto = "auto"
    label_smoothing: float | Auto = "auto"
    metric: str | None = None
    class_weight: Mapping[Any, float] | str | None = None
    threshold: float | str | Mapping[str, float] = 0.5
    positive: Any = None
    time_limit: float | None = None
    device: str = "auto"
    precision: Literal["auto", "float32"] = "auto"
    random_state: Any = None
    verbose: bool = False

    def _strengths(self) -> dict[str, Any]:
        given = {name: getattr(self, name) or 0.0 for name in _STRENGTHS if getattr(self, name) != "auto"}
        for name, value in given.items():
            if not isinstance(value, Real) or not (name == "learning_rate") * 1e-12 <= float(value) <= _STRENGTHS[name]:
                raise SettingError(f"{name} must be 'auto' or a number from 0 to {_STRENGTHS[name]:g}; got {value!r}.")
        if self.flip not in ("auto", True, False):
            raise SettingError(f"flip must be 'auto', True or False; got {self.flip!r}.")
        return given | ({} if self.flip == "auto" else {"flip": bool(self.flip)})

    def learner(self, shape: tuple[int, int, int]) -> TableEstimator:
        """The estimator that these parameters describe, for pictures of this shape once they are read."""
        shared, strengths = {name: getattr(self, name) for name in _SHARED}, self._strengths()
        for name in ("views", "size", "n_members", "epochs"):
            if getattr(self, name) is not None or name == "views":
                check_count(name, getattr(self, name))
        if not SMALLEST_SIDE <= (self.size or SMALLEST_SIDE) <= LARGEST_SIDE:
            raise SettingError(f"size must be from {SMALLEST_SIDE} to {LARGEST_SIDE:,} pixels; got {self.size}.")
        views(self.views, shape[:2], False)
        Options(self.effort, {})
        net: TableEstimator
        if self.backbone is None:
            strengths["early_stopping"] = bool(self.early_stopping)
            net = ConvLearner(
                shape=shape, effort=self.effort, epochs=self.epochs, views=self.views, strengths=strengths,
                n_networks=self.n_members, **shared,
            )  # fmt: skip
        else:
            asked = strengths | {"n_members": self.n_members, "epochs": self.epochs}
            if unused := [name for name, value in asked.items() if value and name not in _FOR_A_HEAD]:
                raise SettingError(
                    f"{unused[0]} is for training from scratch. A backbone's features are computed once."
                )
            own = {name: value for name, value in strengths.items() if name in _FOR_A_HEAD}
            net = FeatureLearner(effort=self.effort, early_stopping=self.early_stopping, **own, **shared)
        if self.members is None:
            return net
        given = self.members if isinstance(self.members, list | tuple) else [self.members]
        members = [net if isinstance(own, str) and own == "net" else own for own in given]
        return BagClassifier(members, combine=self.combine, cv=3 if self.backbone is None else 5, **shared)

    def gather(
        self, parts: dict[str, Listing], progress: Progress, sample_weight: Any = None, groups: Any = None
    ) -> Gathered:
        """Read labelled pictures, once the parameters have been found sound."""
        learner, items = self.learner((SMALLEST_SIDE, SMALLEST_SIDE, 3)), parts["train"].items
        machine, backbone = learner._machine(), None if self.backbone is None else Backbone.fetch(self.backbone)
        framing = Framing.fit(items, self.size)
        if backbone is not None:
            framing = replace(framing, height=self.size or backbone.side, width=self.size or backbone.side, channels=3)
        reader = PictureReader(framing, backbone, self.views if backbone else 1)
        return gather_parts(parts, lambda own: reader.read(own, machine, progress), sample_weight, groups)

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
