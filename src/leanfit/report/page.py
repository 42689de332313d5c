"""The report as one HTML file with no scripts and no network use."""

from base64 import b64encode
from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from leanfit.report import diagnostics, plots
from leanfit.report.bars import ledger_scale
from leanfit.report.content import ClassPredictions, ColumnInfo, LedgerContent, NumberPredictions, Report
from leanfit.report.verdict import METRIC_LABELS, effect, format_interval, format_number, format_score, verdict

_MOST_PLOTTED = 20  # Targets.


def render(report: Report) -> str:
    """The whole page. It declares UTF-8, so write it in that encoding."""
    with plots.house_style():
        ledger, errors = _ledger(report.ledger), _errors(report.predictions)
        targets = [(own, _errors(own.predictions) if i < _MOST_PLOTTED else {}) for i, own in enumerate(report.targets)]
    return _environment.get_template("report.html").render(
        report=report,
        targets=targets,
        verdict=verdict(report),
        labels=METRIC_LABELS,
        important=_most_important(report.columns),
        readings=_names_by_reading(report.columns),
        **ledger,
        **errors,
    )


def _ledger(ledger: LedgerContent | None) -> dict[str, Any]:
    if ledger is None:
        return {}
    return {
        "curve_plots": plots.curve_plots(ledger),
        "scale": ledger_scale([ledger.total, *ledger.gains]),
        "gains": sorted(
            ledger.gains, key=lambda gain: (not gain.used, effect(gain) != "diverged", -np.nan_to_num(gain.gain))
        ),
    }


def _errors(predictions: ClassPredictions | NumberPredictions | None) -> dict[str, Any]:
    if predictions is None or not len(predictions.truth):
        return {}
    if isinstance(predictions, ClassPredictions):
        return {
            "error_plots": plots.class_plots(predictions),
            "confusion": diagnostics.confusion(predictions),
            "mistakes": diagnostics.commonest_mistakes(predictions),
        }
    return {
        "error_plots": plots.number_plots(predictions),
        "wildest": [
            (predictions.row_names[row], float(predictions.truth[row]), float(predictions.predicted[row]))
            for row in diagnostics.wildest_rows(predictions).tolist()
        ],
    }


def _most_important(columns: Sequence[ColumnInfo], limit: int = 12) -> list[tuple[str, float]]:
    measured = [(column.name, column.importance or 0) for column in columns]
    useful = [(name, rise) for name, rise in measured if rise > 0 and isfinite(rise)]
    return sorted(useful, key=lambda pair: -pair[1])[:limit]


def _names_by_reading(columns: Sequence[ColumnInfo]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for column in columns:
        names.setdefault(column.reading, []).append(column.name)
    return names


def _format_strength(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


_environment = Environment(
    loader=PackageLoader("leanfit.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters.update(
    number=format_number,
    base64=lambda data: b64encode(data).decode(),
    interval=format_interval,
    effect=effect,
    strength=_format_strength,
    thousands="{:,}".format,
    sentence=lambda text: text[:1].upper() + text[1:],
)
_environment.globals["format_score"] = format_score
_environment.tests["finite"] = isfinite
