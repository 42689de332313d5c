"""A folder of pictures as the material of `leanfit train`, and the report's galleries."""

from collections import Counter
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from leanfit.cli.choosing import Wishes, for_pictures
from leanfit.cli.train import Material
from leanfit.data.columns import spelling
from leanfit.data.pictures.decoding import decode
from leanfit.data.pictures.finding import labelled_parts, name_of, scoring_part
from leanfit.data.pictures.store import Pictures
from leanfit.ensembles.pictures.blend import pictures_of
from leanfit.errors import DataError, SettingError
from leanfit.estimators.base import TableEstimator
from leanfit.estimators.pictures.learners import ConvLearner
from leanfit.estimators.rows import Rows
from leanfit.estimators.scoring import Answers
from leanfit.report.content import Gallery
from leanfit.report.progress import progress_bar

_EXAMPLES, _VERSIONS, _MISTAKES, _SHOWN_SIDE = 3, 7, 16, 128
_MOST_CLASSES_SHOWN = 30


def _png(image: Image.Image) -> bytes:
    file = BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def _augmented(learner: ConvLearner, pictures: Pictures) -> Gallery:
    chosen = np.linspace(0, len(pictures) - 1, 2 * _EXAMPLES + 1).astype(int)[1::2]
    x = pictures_of(pictures[chosen], learner.shape)
    with learner.setting().augmentation(2, learner.shape).attach(nn.Identity(), None, seed=0) as run:
        versions = [x, *(run.augment((x, torch.zeros(len(x), 2)))[0].byte() for _ in range(_VERSIONS))]
    shown = [
        (_png(Image.fromarray(own.permute(1, 2, 0).squeeze(2).numpy())), "" if number else "as read")
        for row in torch.stack(versions, 1)
        for number, own in enumerate(row)
    ]
    return Gallery("What training saw", "Each row is one picture, and some of its augmented versions.", shown)


def _mistakes(learner: TableEstimator, answers: Answers, scored: Rows) -> Gallery:
    classes = [spelling(label) for label in learner.model_.tasks.tasks[0].classes]  # type: ignore[union-attr]
    picks, truth, shown = answers.picks[:, 0, 0], answers.labels[:, 0].astype(int), []
    confidence = answers.predictions[np.arange(len(picks)), 0, picks]
    wrong = np.flatnonzero(picks != truth)
    for row in wrong[np.argsort(-confidence[wrong], kind="stable")][:_MISTAKES]:
        path = scored.X.items[scored.X.rows[np.searchsorted(scored.positions, answers.positions[row])]]
        try:
            image = decode(path, (0, 255), _SHOWN_SIDE, scored.X.reader.framing.deep_white)
        except DataError:  # It was moved while training ran.
            continue
        image.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
        caption = (
            f"{classes[truth[row]]} → {classes[picks[row]]}, {confidence[row]:.0%}\n{name_of([Path(path).name], 0)}"
        )
        shown.append((_png(image), caption))
    about = "Actual → predicted, on unseen pictures. Wrong labels often show up here." if shown else "It made none."
    return Gallery("The most confident mistakes", about, shown)


def picture_material(folder: Path, test: str | None, wishes: Wishes, out: Path) -> Material:
    if out.resolve() == folder.resolve():
        raise SettingError("--out is the folder of pictures. Choose another.")
    estimator, parts = for_pictures(wishes), labelled_parts(folder)
    if test is not None:
        parts["test"] = scoring_part(test)
    with progress_bar() as progress:
        gathered = estimator.gather(parts, progress)
    rows, reader = gathered.rows, gathered.rows.X.reader
    learner = estimator.learner(reader.framing.shape)
    tasks = learner.check(rows)
    for name, own in (("test", gathered.test), ("validation", rows.validation)):
        if own is not None and (unknown := own.labels(tasks, allow_unknown=True)[:, 0] < 0).any():
            label = next(iter(own.targets.values()))[unknown][0]
            raise DataError(
                f"The {name} pictures have the class {label!r}, which no training picture has. Move it away."
            )
    counts = sorted(Counter(next(iter(rows.targets.values()))).items())
    classes = ", ".join(f"{name} ({count:,})" for name, count in counts[:_MOST_CLASSES_SHOWN])
    form = f"{reader.framing.width} × {reader.framing.height}, {'colour' if reader.framing.channels == 3 else 'grey'}"
    readings = {
        "classes": f"{len(counts):,}: {classes}" + ", ..." * (len(counts) > _MOST_CLASSES_SHOWN),
        "pictures": form
        + (", from scratch" if reader.backbone is None else f", as features of {reader.backbone.name}"),
    }

    def galleries(fitted: TableEstimator, answers: Answers) -> list[Gallery]:
        training = [_augmented(fitted, rows.X)] if isinstance(fitted, ConvLearner) else []
        return [*training, _mistakes(fitted, answers, gathered.test or rows)]

    title, scored = (
        f"Recognising the pictures in {folder.resolve().name}",
        f", and {len(gathered.test):,} to score on" if gathered.test else "",
    )
    return Material(
        learner, rows, gathered.test, tasks, title, estimator.saved_with,
        f"Read {len(rows):,} pictures from {folder}{scored}.", readings, gathered.unreadable, gathered.notes,
        unit="pictures", galleries=galleries,
    )  # fmt: skip
