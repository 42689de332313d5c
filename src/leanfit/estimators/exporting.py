"""A model as ONNX: its encoding, networks, calibration, threshold and labels in one graph."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from leanfit.data.columns import CategoryColumn, Column, spelling
from leanfit.ensembles.blend import Blend
from leanfit.ensembles.decisions import Decision
from leanfit.ensembles.mixed import MixedBag
from leanfit.ensembles.pictures.blend import ConvBlend
from leanfit.errors import SettingError
from leanfit.estimators.model import TableModel
from leanfit.estimators.pictures.reader import PictureEncoder
from leanfit.export.columns import compact_table, expanded
from leanfit.export.graph import Graph, Value
from leanfit.export.pictures import backbone_features, logits, viewed
from leanfit.regularizers.geometry import views
from leanfit.storage.atomic import replacing

_HOW_TO_PASS = {
    "number": "float64. NaN for a missing value. Parse units, thousands marks and decimal commas first.",
    "date": "float64 seconds since 1970-01-01 00:00 UTC; a date with no zone counts as UTC. NaN for a missing value.",
    "category": (
        "Text without surrounding spaces, spelt as in `values` or in lower case; whole numbers without '.0'; "
        "booleans as 'True' and 'False'. '' for a missing value. Any other text counts as an unseen category."
    ),
}


def _blended(model: TableModel, blend: Blend, table: Value) -> list[Value]:
    """For each main task, the members' weighted mean."""
    graph, terms = table.graph, [[] for _ in model.tasks.main]  # type: ignore[var-annotated]
    for committee, shares in zip(blend.committees, blend.shares, strict=True):
        network = committee.network
        views = {view: expanded(table, committee.features, view) for view in set(network.views.tolist())}
        for member, view in enumerate(network.views.tolist()):
            (units, order), ((first, bias), *rest) = views[view], network.folded(member)
            units = units @ first[order] + bias
            for weight, bias in rest:
                units = (
                    units * graph.op("HardSigmoid", units, alpha=network.sharpness[member].item(), beta=0.5)
                ) @ weight + bias
            for task, outputs, share, own in zip(
                model.tasks.main, model.tasks.slices, shares[member], terms, strict=False
            ):
                if share:
                    head = units.take(np.arange(outputs.start, outputs.stop), 1)
                    own.append((head if task.classes is None else graph.op("Softmax", head, axis=1)) * share)
    return [graph.op("Sum", *own) for own in terms]


def _answer(model: TableModel, position: int, mean: Value, power: float) -> list[dict[str, Any]]:
    """Add one task's outputs to the graph, and describe them."""
    graph, task, rule = mean.graph, model.tasks.tasks[position], model.rules[position]
    prefix = f"{task.name}_" if len(model.tasks.main) > 1 else ""
    described: list[dict[str, Any]] = [{"name": f"{prefix}prediction", "columns": [f"{prefix}prediction"]}]
    if task.classes is None:
        graph.output(f"{prefix}prediction", mean.take(0, 1).cast(np.float64) * task.spread + task.mean)
        return described
    probabilities = graph.op("Softmax", graph.op("Log", graph.op("Max", mean, 1e-30)) * power, axis=1)
    pick = graph.op("ArgMax", probabilities, dtype=np.int64, axis=1, keepdims=0)
    if isinstance(rule, Decision) and rule.threshold != 0.5:
        above = probabilities.take(rule.positive, 1).test("GreaterOrEqual", rule.threshold)
        pick = above.where(rule.positive, graph.constant(1 - rule.positive, np.int64))
    names = [spelling(label) for label in task.classes]
    labels = (
        graph.constant(task.classes, task.classes.dtype)
        if task.classes.dtype.kind in "fiub"
        else graph.constant(names, object)
    )
    graph.output(f"{prefix}prediction", labels.take(pick, 0))
    graph.output(f"{prefix}probabilities", probabilities, task.size)
    about = {"classes": names, "columns": [f"{prefix}probability_{name}" for name in names]}
    return [*described, {"name": f"{prefix}probabilities", **about}]


def _inputs(model: TableModel) -> dict[str, Column]:
    """Each column that is used, under its own name unless an output or another input has that."""
    named: dict[str, Column] = {}
    for column in filter(None, model.encoder.columns):
        name = column.name
        while (
            not name
            or name in named
            or name.endswith(("prediction", "probabilities"))
            or name.removeprefix("leanfit:").isdecimal() != name.isdecimal()
        ):
            name += "_input"
        named[name] = column
    if not named:
        raise SettingError("The model uses no column, so there is nothing to export.")
    return named


def _of_table(model: TableModel, blend: Blend, graph: Graph) -> tuple[list[Value], dict[str, Any]]:
    """Each main task's mean before calibration, and the inputs' part of the schema."""
    columns = _inputs(model)
    table = compact_table(graph, columns, model.statistics.sources, model.statistics.means)
    inputs = [
        {"name": name, "column": column.name, "kind": column.kind}
        | ({"values": column.levels} if isinstance(column, CategoryColumn) else {})
        for name, column in columns.items()
    ]
    about = {"shape": "Each input is a vector with one value for each row.", "kinds": _HOW_TO_PASS, "inputs": inputs}
    return _blended(model, blend, table), about


def _of_pictures(model: TableModel, blend: Blend | ConvBlend, graph: Graph) -> tuple[list[Value], dict[str, Any]]:
    encoder, reader = model.encoder, model.encoder.reader
    height, width, channels = reader.framing.shape
    given = graph.input("pixels", np.uint8, height, width, channels)
    pixels = graph.op("Transpose", given.cast(np.float32), perm=[0, 3, 1, 2])
    moves = blend.moves if isinstance(blend, ConvBlend) else views(reader.n_views, (width, height), mirrored=False)
    seen = [viewed(pixels, move, height, width) for move in moves]
    if isinstance(blend, ConvBlend):
        each = [graph.op("Softmax", logits(own, network), axis=1) for network in blend.networks for own in seen]
        means = [graph.op("Mean", *each)]
    else:
        features = backbone_features(seen, reader.backbone, height, width)
        means = _blended(model, blend, (features - encoder.centre) * encoder.factor)
    how = "uint8, upright, RGB or grey, transparency on white, the whole picture resized bicubically."
    return means, {"inputs": [{"name": "pixels", "shape": ["rows", height, width, channels], "kind": how}]}


def export_model(model: TableModel, path: Path) -> list[Path]:
    """Write the graph, its schema and a script that runs it, and return the three paths."""
    if path.suffix != ".onnx":
        raise SettingError(f"The file to export to must end in .onnx; got {path}.")
    blend, graph, of_pictures = model.blend, Graph(), isinstance(model.encoder, PictureEncoder)
    if isinstance(blend, MixedBag):
        raise SettingError("A bag of unlike models cannot be exported. Distill it into one network, and export that.")
    if isinstance(blend, ConvBlend):
        (means, about), powers = _of_pictures(model, blend, graph), [blend.power]
    else:
        (means, about), powers = (_of_pictures if of_pictures else _of_table)(model, blend, graph), blend.powers
    outputs = [own for task, mean in enumerate(means) for own in _answer(model, task, mean, powers[task])]
    schema, script = (
        json.dumps(about | {"outputs": outputs}, indent=1),
        "picture_runner.py" if of_pictures else "runner.py",
    )
    contents = {
        path: graph.serialised({"schema": schema}),
        path.with_suffix(".schema.json"): schema.encode(),
        path.with_name(f"{path.stem}_run.py"): files("leanfit.export").joinpath(script).read_bytes(),
    }
    for place, content in contents.items():
        with replacing(place) as draft:
            draft.write_bytes(content)
    return list(contents)
