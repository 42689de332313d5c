"""A fitted model's answers on pictures. Like `TableModel`, it needs no scikit-learn, so that it starts quickly."""

from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.pictures.finding import name_of
from leanfit.data.pictures.store import Pictures
from leanfit.errors import DataError
from leanfit.estimators.model import TableModel
from leanfit.estimators.pictures.gathering import unreadable
from leanfit.estimators.pictures.reader import PictureEncoder
from leanfit.estimators.rows import Rows
from leanfit.hardware import Machine, choose_device, use_bf16
from leanfit.report.progress import Progress


def read_pictures(model: TableModel, items: Any, device: str, precision: str, progress: Progress) -> Pictures:
    """As the model's were read. One that was trained on a GPU uses a GPU if there is one."""
    assert isinstance(model.encoder, PictureEncoder)
    chosen = choose_device("cpu" if str(device) == "cpu" else "auto")
    return model.encoder.reader.read(items, Machine(chosen, use_bf16(precision, chosen)), progress)[0]


def predictions_of(model: TableModel, pictures: Pictures) -> pd.DataFrame:
    """A row for every picture. An unreadable one has only its name and its problem."""
    frame = pd.DataFrame(model.columns(model.predict(pictures))).convert_dtypes(
        convert_string=False, convert_floating=False
    )
    frame = frame.astype(dict.fromkeys(frame.columns[1:], float)).where(pd.Series(pictures.readable()), axis=0)
    frame.insert(0, "file", [name_of(pictures.items, row) for row in pictures.rows])
    return frame.assign(problem=pd.Series(pictures.problems, dtype=object))


def labelled_rows(pictures: Pictures, labels: Any, sample_weight: Any = None) -> tuple[Rows, list[str]]:
    """The readable pictures with their labels, and a sentence for each of the others."""
    if not pictures.readable().any():
        raise DataError(f"No picture can be read. {unreadable(pictures)[0]}")
    return Rows.gather(pictures, labels, sample_weight).take(np.flatnonzero(pictures.readable())), unreadable(pictures)
