"""The findings in plain words, for the page and the terminal alike."""

from collections.abc import Iterator, Sequence
from math import floor, isfinite, isnan, log, log10
from re import sub
from typing import Literal

from leanfit.report.content import Curve, Gain, LedgerContent, Report, Scores

METRIC_LABELS = {
    "log_loss": "log loss",
    "accuracy": "accuracy",
    "auc": "AUC",
    "precision": "precision",
    "recall": "recall",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}

NEGLIGIBLE = 0.01  # losses within this share of each other count as the same
OVERFIT_RISE = 0.05  # a validation curve wobbles by a few percent without overfitting
CONVINCING_LOG_ODDS = log(20)  # luck gives such a likelihood ratio on unseen rows at most 1 time in 20

Effect = Literal["helped", "hurt", "unclear", "diverged", "unused", "unmeasured"]


def format_number(value: float, digits: int = 4) -> str:
    """`digits` significant digits, and every whole one: 0.2807, 12.35, 103,790, 1.2e-07. NaN is "n/a"."""
    if not isfinite(value):
        return "n/a" if isnan(value) else str(value)
    if value == 0:
        return "0"
    if not 1e-5 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    magnitude = floor(log10(abs(float(f"{value:.{digits}g}"))))
    return f"{value:,.{max(0, digits - 1 - magnitude)}f}"


def format_score(metric: str, value: float) -> str:
    """Like `format_number`, but a metric whose best is 1 gets four decimals however near zero it is."""
    if metric in ("accuracy", "auc", "precision", "recall", "r2") and abs(value) < 1:
        return f"{value:z.4f}"
    return format_number(value)


def format_interval(gain: Gain) -> str:
    return f"{format_number(gain.low, 2)} to {format_number(gain.high, 2)}"


def effect(gain: Gain) -> Effect:
    """What the interval allows us to say about one regularizer."""
    if not gain.used:
        return "unused"
    if not isfinite(gain.loss_without):
        return "diverged"
    if not all(map(isfinite, (gain.gain, gain.low, gain.high))):
        return "unmeasured"
    if gain.low > 0:
        return "helped"
    return "hurt" if gain.high < 0 else "unclear"


def verdict(report: Report) -> list[str]:
    """How good the model is, whether it overfit, and what each regularizer did, most important first."""
    sentences = list(_skill(report.scores)) if report.scores else []
    sentences += [f"{own.title}: {next(_skill(own.scores))}" for own in report.targets[:6] if own.scores]
    if ledger := report.ledger:
        if not (report.scores or report.targets):
            sentences += _ledger_skill(ledger)
        if ledger.unregularised:
            sentences += _overfitting(ledger.unregularised)
        sentences.append(_all_together(ledger))
        if isfinite(ledger.loss_with_all):
            sentences += _each_part(ledger.gains)
    return [sub(r"(unseen|these) rows", rf"\1 {report.unit}", sentence) for sentence in sentences]


def _skill(scores: Scores) -> Iterator[str]:
    metric, loss = next(iter(scores.model.items()))
    name = METRIC_LABELS.get(metric, metric)
    yield _against_constant(name, loss, scores.constant.get(metric), scores.n_rows)
    linear = scores.linear.get(metric)
    # Beating a linear model says nothing where that loses to a constant.
    if linear is None or not isfinite(linear + loss) or linear > max(loss, scores.constant.get(metric, linear)):
        return
    if abs(loss - linear) <= NEGLIGIBLE * linear:
        yield f"A linear model does about as well, with {format_number(linear)}."
    elif loss < linear:
        yield f"That is {_relative(loss, linear)} the {format_number(linear)} of a linear model."
    else:
        yield f"A linear model scored better on these rows, with {format_number(linear)}."


def _ledger_skill(ledger: LedgerContent) -> Iterator[str]:
    if ledger.constant_loss is not None and isfinite(ledger.loss_with_all):
        yield _against_constant(ledger.loss_name, ledger.loss_with_all, ledger.constant_loss, ledger.n_rows)


def _against_constant(name: str, loss: float, constant: float | None, n_rows: int) -> str:
    if not isfinite(loss):
        return f"The model could not be scored: its {name} on unseen rows is not a finite number."
    score = f"{name} on {n_rows:,} unseen rows is {format_number(loss)}"
    if constant is None or not isfinite(constant):
        return f"The model's {score}."
    baseline = f"the {format_number(constant)} of a constant guess"
    if loss >= constant - NEGLIGIBLE * abs(constant):
        return f"The model shows no real skill: its {score}, against {baseline}."
    if loss > 0:
        # A log loss is a log likelihood already; for errors, the log of their ratio is one.
        log_odds = n_rows * (constant - loss if name == "log loss" else log(constant / loss))
        if log_odds < CONVINCING_LOG_ODDS:
            return f"The model shows no clear skill: its {score}, which could beat {baseline} by luck."
    return f"The model's {score}, {_relative(loss, constant)} {baseline}."


def _overfitting(curve: Curve) -> Iterator[str]:
    losses = curve.validation
    if len(losses) < 2:
        return
    opening = "Without regularization the network"
    if not isfinite(losses[-1]):
        yield f"{opening} diverged."
        return
    lowest, best = min((loss, index) for index, loss in enumerate(losses) if isfinite(loss))
    if losses[-1] - lowest <= OVERFIT_RISE * abs(lowest):
        yield f"{opening} showed no clear overfitting: its validation loss ended at or near its lowest."
        return
    rise = f"rose from {format_number(lowest)} at step {curve.steps[best]:,} to {format_number(losses[-1])}"
    if curve.training[-1] < curve.training[best]:
        yield f"{opening} overfit: its validation loss {rise} while its training loss fell."
    else:
        yield f"{opening} was unstable: its validation loss {rise}, and its training loss did not fall."


def _all_together(ledger: LedgerContent) -> str:
    total, name = ledger.total, ledger.loss_name
    if not isfinite(ledger.loss_with_all):
        return "Training diverged with all the regularizers on, so their gains cannot be measured."
    with_all = format_number(ledger.loss_with_all)
    change = f"from {format_number(total.loss_without)} to {with_all}"
    measured = f"a gain of {format_number(total.gain, 2)} (95% interval {format_interval(total)})"
    return {
        "helped": f"Regularization cut the {name} {change}, {measured}.",
        "hurt": f"Regularization hurt: it raised the {name} {change}, {measured}.",
        "unclear": f"Regularization made no measurable difference: the {name} went {change}, {measured}.",
        "diverged": f"The {name} is {with_all} with regularization, and not finite without it.",
        "unused": "No regularizer was used, so there is no gain to measure.",
        "unmeasured": f"With regularization the {name} went {change}, but no interval could be computed.",
    }[effect(total)]


def _each_part(gains: Sequence[Gain]) -> Iterator[str]:
    openings = {
        "diverged": "Training diverged without",
        "helped": "What helped:",
        "hurt": "What hurt:",
        "unclear": "No measurable difference from leaving out any one of:",
        "unmeasured": "Could not be measured:",
        "unused": "Not used, as the search chose a strength of zero:",
    }
    for kind, opening in openings.items():
        parts = [gain for gain in gains if effect(gain) == kind]
        names = [part.regularizer for part in parts]
        if kind in ("helped", "hurt"):
            parts.sort(key=lambda part: -abs(part.gain))
            names = [f"{part.regularizer} (by {format_number(abs(part.gain), 2)})" for part in parts]
        if kind == "unclear" and len(names) == 1:
            opening = "No measurable difference from leaving out"
        if names:
            yield f"{opening} {', '.join(names)}."


def _relative(lower: float, reference: float) -> str:
    """Such as "12% below". A share means nothing for a loss that can be negative."""
    if lower < 0:
        return "below"
    return f"{min(1 - lower / reference, 0.99 if lower else 1):.0%} below"
