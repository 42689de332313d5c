"""Matplotlib plots as inline SVG.

Titles and legends are left to the page, so users' text never meets Matplotlib's fonts or its `$` syntax.
"""

import io
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from leanfit.report import diagnostics
from leanfit.report.content import ClassPredictions, Curve, LedgerContent, NumberPredictions

COLOURS = TEAL, ORANGE, INDIGO, PINK = "#0b8577", "#d9660b", "#5a5fd6", "#c2408f"
GREY = "#8794a3"
MAX_DOTS = 600
MAX_CURVE_POINTS = 400
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "leanfit",  # the same report gives the same bytes
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": "#5b6877",
    "grid.color": "#e8ecf0",
    "lines.linewidth": 1.8,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    **{f"{axis}tick.color": "#5b6877" for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
}
_style_lock = threading.Lock()


@dataclass(frozen=True)
class Plot:
    title: str
    svg: Markup
    legend: Sequence[tuple[str, str]] = ()  # (colour, label)
    caption: str = ""


@contextmanager
def house_style() -> Iterator[None]:
    """Draw inside this. Matplotlib takes SVG options only from rcParams, so they are set and put back."""
    with _style_lock, matplotlib.style.context(["default", _STYLE]):
        yield


def curve_plots(ledger: LedgerContent) -> list[Plot]:
    """Training and validation losses without and with regularization, on one scale."""
    named = {"Without regularization": ledger.unregularised, "With regularization": ledger.regularised}
    curves = {title: curve for title, curve in named.items() if curve and len(curve.steps)}
    limits = _loss_limits(list(curves.values()))
    plots = []
    for title, curve in curves.items():
        axes = _axes("step", "loss")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        shown = _evenly(len(curve.steps), MAX_CURVE_POINTS)
        steps, marker = np.take(curve.steps, shown), "o" if len(shown) < 3 else ""
        colour = TEAL if curve is ledger.regularised else ORANGE
        for losses, line_colour in (curve.training, GREY), (curve.validation, colour):
            # Far beyond the frame, a diverging loss would overflow the transform to pixels.
            drawn = np.ma.masked_invalid(np.take(losses, shown)).clip(max=limits[1] + 100 * np.ptp(limits))
            axes.plot(steps, drawn, color=line_colour, marker=marker)
        axes.set_ylim(limits)
        captions = []
        if curve.kept_step is not None:
            axes.axvline(curve.kept_step, color=GREY, linewidth=1, linestyle="--")
            captions.append(f"Dashed: the weights kept, from step {curve.kept_step:,}.")
        if not np.isfinite(curve.validation[-1]):
            captions.append("Training diverged.")
        elif curve.validation[-1] > limits[1]:
            captions.append("The validation loss runs off the top.")
        legend = [(GREY, "training"), (colour, "validation")]
        plots.append(Plot(title, _svg(axes, title), legend, " ".join(captions)))
    return plots


def class_plots(predictions: ClassPredictions) -> list[Plot]:
    """Precision against recall, and calibration."""
    if not np.isfinite(predictions.probabilities.sum()):
        return []
    truth, predicted, classes = predictions.truth, predictions.predicted, predictions.classes
    if len(classes) == 2:
        positive = 1 if predictions.positive is None else predictions.positive
        shown = [positive]
        happened, stated = truth == positive, predictions.probabilities[:, positive]
        subject = f"the probability of “{classes[positive]}”"
    else:
        shown = diagnostics.commonest_classes(predictions, len(COLOURS)).tolist()
        happened = truth == predicted
        stated = predictions.probabilities[np.arange(len(truth)), predicted]
        subject = "the probability of the predicted class"
    present = [index for index in shown if (truth == index).any()]
    plots = [_precision_recall_plot(predictions, present)] if present else []
    return [*plots, _calibration_plot(happened, stated, subject)]


def number_plots(predictions: NumberPredictions) -> list[Plot]:
    """The truth and the residuals against the prediction, with the wildest rows picked out."""
    truth, predicted = predictions.truth.astype(float), predictions.predicted
    wildest = diagnostics.wildest_rows(predictions)
    sample = np.random.default_rng(0).permutation(len(truth))[:MAX_DOTS]
    caption = f"A sample of {MAX_DOTS} of the {len(truth):,} rows." if len(truth) > MAX_DOTS else ""
    plots = []
    for title, label, values, slope in (
        ("Actual against predicted", "actual", truth, 1),
        ("Residuals", "actual − predicted", truth - predicted, 0),
    ):
        axes = _axes("predicted", label)
        axes.plot(predicted[sample], values[sample], "o", color=TEAL, alpha=0.35, ms=4, mew=0)
        axes.plot(predicted[wildest], values[wildest], "o", color=ORANGE, ms=5, mew=0)
        span = np.array(axes.get_xlim())
        axes.plot(span, slope * span, color=GREY, linewidth=1, linestyle="--")
        plots.append(Plot(title, _svg(axes, title), [(TEAL, "rows"), (ORANGE, "wildest rows")], caption))
    return plots


def _precision_recall_plot(predictions: ClassPredictions, shown: Sequence[int]) -> Plot:
    axes = _axes("recall", "precision")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    legend = []
    for index, colour in zip(shown, COLOURS, strict=False):
        actual, called = predictions.truth == index, predictions.predicted == index
        curve = diagnostics.precision_recall(actual, predictions.probabilities[:, index])
        precision = np.r_[curve.precision[0], curve.precision]
        axes.plot(np.r_[0, curve.recall], precision, color=colour, drawstyle="steps-pre")
        if called.any():
            axes.plot(called[actual].mean(), actual[called].mean(), "o", color=colour, ms=7, mec="white")
        legend.append((colour, f"{predictions.classes[index]} ({curve.average_precision:.2f})"))
    caption = "Average precision is in brackets. A dot marks the model's decisions"
    caption += "." if predictions.threshold is None else f", at a threshold of {predictions.threshold:.3g}."
    if len(predictions.classes) > len(COLOURS):
        caption = f"The commonest classes, each against the rest. {caption}"
    return Plot("Precision and recall", _svg(axes, "precision-recall"), legend, caption)


def _calibration_plot(happened: np.ndarray, probability: np.ndarray, subject: str) -> Plot:
    axes = _axes("stated probability", "share that came true")
    stated, observed = diagnostics.calibration(happened, probability)
    top = max(stated.max(), observed.max(), 1e-3)  # a rare class fills only a corner of the unit square
    axes.plot([0, top], [0, top], color=GREY, linewidth=1, linestyle="--")
    axes.plot(stated, observed, "o-", color=TEAL, ms=6, mec="white")
    caption = f"Examples are binned by {subject}. On the dashed line, probabilities mean what they say."
    return Plot("Calibration", _svg(axes, "calibration"), [(TEAL, "bins")], caption)


def _loss_limits(curves: Sequence[Curve]) -> tuple[float, float]:
    """Limits for all the curves, which one that blows up cannot stretch without end."""
    series = [np.asarray(losses, float) for curve in curves for losses in (curve.training, curve.validation)]
    finite = [losses[np.isfinite(losses)] for losses in series if np.isfinite(losses).any()]
    if not finite:
        return 0, 1
    low, high = min(losses.min() for losses in finite), max(losses.max() for losses in finite)
    if (typical := np.median([losses[0] for losses in finite])) > 0:
        high = min(high, 3 * typical)
    margin = 0.05 * (high - low or abs(high) or 1)
    return low - margin, high + margin


def _evenly(length: int, limit: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(length, limit)).round().astype(int)


def _axes(x_label: str, y_label: str) -> Axes:
    # Fixed margins and label positions spare Matplotlib from measuring text.
    axes = Figure(figsize=(4.4, 2.9)).add_axes((0.16, 0.16, 0.8, 0.81))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_label_coords(0.5, -0.12)
    axes.yaxis.set_label_coords(-0.155, 0.5)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(_tick_label))
    return axes


def _tick_label(value: float, _position: int) -> str:
    for size, suffix in (1e12, "T"), (1e9, "B"), (1e6, "M"), (1e4, "k"):
        if abs(value) >= size:
            return f"{value / (1e3 if suffix == 'k' else size):g}{suffix}"
    return f"{value:g}"


def _svg(axes: Axes, name: str) -> Markup:
    """The figure as an element of a page, with ids that begin with `name`, which is never a user's text."""
    figure, buffer = axes.get_figure(), io.StringIO()
    assert isinstance(figure, Figure)
    figure.savefig(buffer, format="svg", transparent=True)
    view_box, body = re.findall(r'(viewBox=".*?").*?(<g id="figure_1">.*)', buffer.getvalue(), re.DOTALL)[0]
    body = re.sub(r'(id="|href="#|url\(#)', rf"\g<1>{name.lower().replace(' ', '-')}-", body)
    body = re.sub(r"\s+", " ", body)
    return Markup(f'<svg role="img" aria-label="Plot: {name}" {view_box}>{body}')
