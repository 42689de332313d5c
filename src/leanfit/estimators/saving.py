"""What a model folder holds, and the fixed list of types that loading may build."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from leanfit.data.columns import CategoryColumn, DateColumn, NumberColumn
from leanfit.data.encoder import Encoder
from leanfit.data.files.options import ColumnFormat
from leanfit.data.pictures.framing import Framing
from leanfit.data.targets import Task, Tasks
from leanfit.ensembles.blend import Blend
from leanfit.ensembles.committee import Committee
from leanfit.ensembles.decisions import Decision, Errors
from leanfit.ensembles.mixed import MixedBag, Networks, Others, Selector
from leanfit.ensembles.pictures.blend import ConvBlend
from leanfit.ensembles.statistics import Statistics
from leanfit.errors import ModelFileError
from leanfit.estimators.model import Distillation, TableModel
from leanfit.estimators.pictures.reader import PictureEncoder, PictureReader
from leanfit.networks.backbone import Backbone
from leanfit.networks.convolution import ConvNetwork
from leanfit.networks.features import Features
from leanfit.networks.table import TableNetwork
from leanfit.regularizers.strengths import Range
from leanfit.storage.folder import read_folder, write_folder
from leanfit.storage.packing import pack, unpack


@dataclass(frozen=True)
class Saved:
    """`fitted` holds the estimator's other fitted attributes, and `formats` how a file's columns were read."""

    estimator: str
    parameters: dict[str, Any]
    fitted: dict[str, Any]
    model: TableModel
    formats: dict[str, ColumnFormat] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if any(isinstance(value, np.ndarray) for value in self.parameters.values()):
            raise ValueError("a parameter is an array")


_TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Saved, TableModel, Range, ColumnFormat, Encoder, NumberColumn, DateColumn, CategoryColumn, Task, Tasks),
        *(Statistics, Blend, Committee, Features, TableNetwork, Decision, Errors, Distillation),
        *(MixedBag, Networks, Others, Selector),
        *(PictureEncoder, PictureReader, Framing, Backbone, ConvBlend, ConvNetwork),
    )
}


def storable(value: Any) -> Any:
    """A parameter as it can be saved. An object such as a splitter leaves only its description."""
    if isinstance(value, np.ndarray):
        return storable(value.tolist())
    try:
        pack(value, {}, _TYPES)
    except TypeError:
        return repr(value)
    return value


def write_model(folder: str | Path, saved: Saved) -> None:
    tensors: dict[str, np.ndarray] = {}
    try:
        content = pack(saved, tensors, _TYPES)
    except TypeError as error:
        raise ModelFileError(f"Cannot save this model: {error}.") from error
    write_folder(Path(folder), content, tensors)


def read_model(folder: str | Path) -> Saved:
    content, tensors = read_folder(Path(folder))
    try:
        saved = unpack(content, tensors, _TYPES)
        if not isinstance(saved, Saved):
            raise TypeError("it does not hold a model")
        saved.model.check()
        on_gpu = str(saved.parameters.get("device")).startswith("cuda")
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError, AssertionError) as error:
        raise ModelFileError(f"The model in {folder} is damaged: {error}") from error
    # It may have been trained on a GPU that this machine lacks.
    return replace(saved, parameters=saved.parameters | {"device": "auto"}) if on_gpu else saved
