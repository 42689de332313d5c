"""The column encoding as ONNX: from one input for each raw column to a network's features."""

from collections.abc import Sequence

import numpy as np

from leanfit.data.columns import LARGEST, CategoryColumn, Column, DateColumn
from leanfit.export.graph import Graph, Value
from leanfit.kernels.features import LEVEL, MISSING, RAMP, SOFT
from leanfit.networks.features import Features


def _scaled(numbers: Value, centre: float, spread: float) -> Value:
    return ((numbers - centre) / spread if spread else numbers * 0).clip(-LARGEST, LARGEST).cast(np.float32)


def _day_of_year(days: Value) -> Value:
    """From days since 1970, through the Gregorian calendar's cycles of 400, 100, 4 and 1 years."""
    day = (days + 719_162) % 146_097  # Since the first day of the year 1.
    day = day - (day // 36_524).clip(0, 3) * 36_524
    day = day % 1461
    return day - (day // 365).clip(0, 3) * 365 + 1


def _encoded(graph: Graph, column: Column, name: str) -> list[Value]:
    if isinstance(column, CategoryColumn):
        codes = {level: column.code(level) for own in column.levels for level in (own, own.casefold())}
        text = graph.input(name, object)
        return [
            graph.op(
                "LabelEncoder",
                text,
                dtype=np.float32,
                keys_strings=list(codes),
                values_floats=list(map(float, codes.values())),
                default_float=np.nan,
            )
        ]
    numbers = graph.input(name, np.float64)
    if isinstance(column, DateColumn):
        days = numbers // 86_400
        parts = [numbers, _day_of_year(days), (days + 3) % 7, numbers % 86_400 / 3600]
        return [_scaled(*part) for part in zip(parts, column.centres, column.spreads, strict=True)]
    return [_scaled(numbers, column.centre, column.spread)]


def compact_table(
    graph: Graph, columns: dict[str, Column], sources: Sequence[int], means: Sequence[np.ndarray]
) -> Value:
    """`columns` come under their inputs' names. `sources` and `means` are the categories' statistics."""
    parts = [part for name, column in columns.items() for part in _encoded(graph, column, name)]
    table = [part.as_column() for part in parts]
    for source, own in zip(sources, means, strict=True):
        level = parts[source].test("IsNaN").where(own.shape[1], parts[source]).cast(np.int64)
        table.append(graph.constant(np.pad(own.T, [(0, 1), (0, 0)]), np.float32).take(level, 0))
    return graph.op("Concat", *table, axis=1)


def expanded(table: Value, features: Features, view: int) -> tuple[Value, np.ndarray]:
    """The features, one shape after another, and the place that each has in the network's own order."""
    graph, parts, order = table.graph, [], []
    for shape in np.unique(features.shape[view]):
        own = np.flatnonzero(features.shape[view] == shape)
        t = (table.take(features.source[view, own], 1) - features.origin[view, own]) * features.slope[view, own]
        missing = t.test("IsNaN")
        if shape == MISSING:
            value = missing.cast(np.float32)
        elif shape == LEVEL:
            value = t.test("Equal", 0).cast(np.float32)
        else:
            value = (
                t / graph.op("Sqrt", t * t / 9 + 1)
                if shape == SOFT
                else graph.op("Clip", t, 0, 1)
                if shape == RAMP
                else t
            )
        centred = value - features.centre[view, own]
        parts.append(centred if shape == MISSING else missing.where(0, centred))
        order.append(own)
    return graph.op("Concat", *parts, axis=1), np.concatenate(order)
