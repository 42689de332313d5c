"""`leanfit evaluate`."""

from pathlib import Path

import numpy as np

from leanfit.cli import results
from leanfit.cli.inputs import is_for_pictures, naming_lines, read_test_file, read_test_pictures
from leanfit.cli.predict import with_threshold
from leanfit.cli.printing import complain, say, say_json
from leanfit.data.files import ReadOptions
from leanfit.estimators.saving import read_model
from leanfit.estimators.scoring import Answers


def evaluate_file(
    folder: Path,
    source: str,
    options: ReadOptions,
    target: list[str] | None,
    weight: str | None,
    threshold: float | None,
    as_json: bool,
) -> None:
    saved = read_model(folder)
    model = with_threshold(saved.model, threshold)
    if is_for_pictures(saved, target=target, weight=weight):
        (rows, notes), unit = read_test_pictures(source, saved), "pictures"
        answers = Answers.of(model, rows, model.encode(rows.X))
    else:
        table, rows = read_test_file(source, options, saved, target, weight)
        with naming_lines(source, table):
            answers, notes, unit = Answers.of(model, rows, model.encode(rows.X)), table.notes, "rows"
    scores = [
        answers.scores(model, task, f"Scored on the {unit} of {source}.") for task in range(len(model.tasks.main))
    ]
    n_unlabelled = int(np.isnan(answers.labels).all(1).sum())
    for note in notes + [f"{n_unlabelled:,} rows have no target, and were left out."] * bool(n_unlabelled):
        complain(note)
    if as_json:
        say_json(results.scores_json(scores, model) | {"rows_without_target": n_unlabelled})
    else:
        say(f"Scored on {len(rows) - n_unlabelled:,} {unit} of {source}.\n{results.score_tables(scores, model)}")
