"""A fit's results as the report's content, as terminal text, and as JSON."""

from dataclasses import asdict
from typing import Any

import numpy as np

from leanfit.cli.printing import columns
from leanfit.data.columns import spelling
from leanfit.ensembles.decisions import Decision
from leanfit.ensembles.settings import REGULARIZERS
from leanfit.estimators.model import TableModel
from leanfit.estimators.scoring import Answers
from leanfit.report.content import BagPart, ClassPredictions, LedgerContent, NumberPredictions, Scores
from leanfit.report.verdict import METRIC_LABELS, format_score


def predictions_to_plot(
    model: TableModel, answers: Answers, lines: np.ndarray | None, position: int = 0
) -> ClassPredictions | NumberPredictions:
    task = model.tasks.tasks[position]
    rule = model.rules[position]
    known = ~np.isnan(answers.labels[:, position])
    predictions, labels = answers.predictions[known, 0], answers.labels[known, position]
    if task.classes is None:
        assert lines is not None
        names = [f"line {line}" for line in lines[answers.positions[known]]]
        return NumberPredictions(task.mean + task.spread * labels, model.answers(predictions, position), names)
    positive, threshold = (rule.positive, rule.threshold) if isinstance(rule, Decision) else (None, None)
    picks, probabilities = answers.picks[known, 0, position], model.of_task(predictions, position)
    return ClassPredictions(
        [spelling(label) for label in task.classes], labels.astype(int), picks, probabilities, positive, threshold
    )


def bag_parts(search: list[dict[str, Any]]) -> list[BagPart]:
    parts = []
    for number, record in enumerate(search, 1):
        strengths = {
            label: record[name] for name, label in REGULARIZERS.items() if record.get(name) and name != "early_stopping"
        }
        strengths |= record.get("strengths", {})
        if record["member"] == "network":
            strengths |= {"learning rate": record["learning_rate"], "step kept": f"{record['kept_step']:,}"}
            strengths |= {"columns used": str(record["columns"])} if record["columns"] else {}
        strengths |= {"copies": str(record["copies"])} if "copies" in record else {}
        if record["share"] > 0:
            parts.append(
                BagPart(
                    f"network {number}" if record["member"] == "network" else record["member"],
                    record["share"],
                    strengths,
                )
            )
    return sorted(parts, key=lambda part: -part.share)


def _score_table(scores: Scores, model: TableModel, position: int) -> str:
    sources = {
        name: own
        for name, own in (("leanfit", scores.model), ("linear", scores.linear), ("constant", scores.constant))
        if own
    }
    rows = [
        [METRIC_LABELS[metric], *(format_score(metric, own[metric]) for own in sources.values())]
        for metric in scores.model
    ]
    text = columns([["", *sources], *rows], "<" + ">" * len(sources))
    rule, classes = model.rules[position], model.tasks.tasks[position].classes
    if isinstance(rule, Decision) and classes is not None:
        text += f"\n  The answer is {spelling(classes[rule.positive])!r} from a probability of {rule.threshold:.3g}."
    return text


def _score_json(scores: Scores, model: TableModel, position: int) -> dict[str, Any]:
    task, rule = model.tasks.tasks[position], model.rules[position]
    result: dict[str, Any] = {"target": task.name, "task": "regression"}
    if task.classes is not None:
        result |= {"task": "binary" if task.size == 2 else "multiclass", "classes": task.classes.tolist()}
        if isinstance(rule, Decision):
            result |= {"positive": task.classes.tolist()[rule.positive], "threshold": rule.threshold}
    baselines = {"linear": dict(scores.linear), "constant": dict(scores.constant)}
    return result | {
        "score": dict(scores.model),
        "baselines": baselines,
        "scored_rows": scores.n_rows,
        "method": scores.method,
    }


def score_tables(scores: list[Scores], model: TableModel) -> str:
    names = [f"\n{task.name}\n" * (len(scores) > 1) for task in model.tasks.main]
    return "\n".join(
        name + _score_table(own, model, i) for i, (name, own) in enumerate(zip(names, scores, strict=True))
    )


def scores_json(scores: list[Scores], model: TableModel) -> dict[str, Any]:
    """With several targets, `score` has an entry for each, and `targets` all that one target would give."""
    each = [_score_json(own, model, position) for position, own in enumerate(scores)]
    return each[0] if len(each) == 1 else {"score": {own["target"]: own["score"] for own in each}, "targets": each}


def ledger_json(ledger: LedgerContent) -> dict[str, Any]:
    losses = {"loss": ledger.loss_name, "with_all": ledger.loss_with_all, "with_none": ledger.total.loss_without}
    return losses | {"gains": [asdict(gain) for gain in (*ledger.gains, ledger.total)], "method": ledger.method}
