"""The commands and their options. Each imports its work late, so that `--help` is quick."""

import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from leanfit.errors import LeanfitError

app = typer.Typer(
    help="Train a regularised model on a table, and see what each regularizer bought.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class TaskKind(StrEnum):
    classification = "classification"
    binary = "binary"
    multiclass = "multiclass"
    regression = "regression"


class Effort(StrEnum):
    fast = "fast"
    default = "default"
    thorough = "thorough"


class Augmentation(StrEnum):
    noise = "noise"
    mixup = "mixup"
    swap = "swap"


def _option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def _columns(text: str) -> Any:
    return _option(f"{text} Repeat it, or separate names with commas.", metavar="COLUMN")


File = Annotated[
    str, typer.Argument(help="CSV or TSV (also compressed), Parquet, xlsx or JSON Lines; - is standard input.")
]
Model = Annotated[Path, typer.Argument(help="A model folder.")]
Json = Annotated[bool, _option("Print the result as JSON, and nothing else, on standard output.", "--json")]
Threshold = Annotated[
    str | None, _option("Two classes: a probability, or recall=0.8, precision=0.9 or f1.", metavar="AIM")
]
Weight = Annotated[str | None, _option("A column of row weights.", metavar="COLUMN")]
Sheet = Annotated[str | None, _option("A workbook's sheet, by name or number from 1.")]
Encoding = Annotated[str | None, _option("The text's encoding, such as cp1251.")]
Delimiter = Annotated[str | None, _option("What separates cells: a character, tab or space.")]
Header = Annotated[bool | None, _option("Whether a row names the columns.", "--header/--no-header")]
Decimal = Annotated[str | None, _option("The decimal mark: . or ,", metavar="MARK")]
DayFirst = Annotated[bool | None, _option("How to read 01/02/2024.", "--day-first/--month-first")]


def _read_options(*values: Any) -> Any:
    from leanfit.data.files import ReadOptions

    return ReadOptions(*values)


@app.command()
def train(
    file: File,
    target: Annotated[list[str], _columns("The column to predict.")],
    out: Annotated[Path, _option("The model folder to write. [default: model]", metavar="FOLDER")] = Path("model"),
    task: Annotated[list[TaskKind] | None, _option("Once, or once for each target. By default it is inferred.")] = None,
    test: Annotated[str | None, _option("Score on this file, and not on rows held out.", metavar="FILE")] = None,
    metric: Annotated[str | None, _option("What to aim at: log_loss, accuracy, auc or brier; rmse, r2 or mae.")] = None,
    positive: Annotated[
        str | None, _option("Two classes: the one to find. By default the second in order.", metavar="LABEL")
    ] = None,
    threshold: Threshold = None,
    group: Annotated[
        list[str] | None, _columns("Rows that share this stay on one side of every split. It is not an input.")
    ] = None,
    time: Annotated[
        str | None, _option("Validate and score on rows that are later in this column.", metavar="COLUMN")
    ] = None,
    weight: Weight = None,
    drop: Annotated[list[str] | None, _columns("Leave this column out.")] = None,
    categorical: Annotated[list[str] | None, _columns("Read this column of numbers as codes.")] = None,
    effort: Annotated[Effort | None, _option("How hard to search. [default: default]")] = None,
    auxiliary: Annotated[list[str] | None, _columns("Known in training only, and learned to help the target.")] = None,
    unlabeled: Annotated[str | None, _option("More rows, with no target, to learn from.", metavar="FILE")] = None,
    augment: Annotated[list[Augmentation] | None, _option("Search this augmentation's strength too.")] = None,
    members: Annotated[
        str | None, _option("A bag of these: net,linear,svm,tree,boosting,forest.", metavar="NAMES")
    ] = None,
    combine: Annotated[str | None, _option("With --members: mean, vote, greedy or selector. [default: greedy]")] = None,
    bootstrap: Annotated[int | None, _option("Bag this many bootstrap samples, and not folds.", metavar="N")] = None,
    cluster: Annotated[
        str | None, _option("A Dask scheduler, or ray://HOST:PORT, to train on.", metavar="ADDRESS")
    ] = None,
    sparsity: Annotated[float | None, _option("Prune this share of each network's weights.", metavar="0.9")] = None,
    time_limit: Annotated[
        float | None, _option("For the whole of training, scoring and the ledger.", metavar="SECONDS")
    ] = None,
    ablate: Annotated[bool, _option("Whether to measure what each regularizer bought.", "--ablate/--no-ablate")] = True,
    seed: Annotated[int, typer.Option(help="The same seed gives the same model.", min=0, max=2**32 - 1)] = 0,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    as_json: Json = False,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    header: Header = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
) -> None:
    """Train a model, score it on unseen rows, and write it with its report."""
    from leanfit.cli.choosing import Wishes
    from leanfit.cli.inputs import Roles
    from leanfit.cli.train import Sources, train_on_file

    given = {"metric": metric, "positive": positive, "threshold": threshold, "effort": effort and effort.value}
    others = {
        "sparsity": sparsity,
        "time_limit": time_limit,
        "random_state": seed,
        "device": device,
        "combine": combine,
    }
    parameters: dict[str, Any] = {name: value for name, value in (given | others).items() if value is not None}
    parameters |= {} if bootstrap is None else {"cv": "bootstrap", "n_members": bootstrap}
    parameters |= {kind.value: "auto" for kind in augment or []}
    names = [name.strip() for name in members.split(",")] if members else []
    wishes = Wishes(parameters, [kind.value for kind in task or []], names, ablate, cluster)
    roles = Roles(target, group or [], time, weight, drop or [], categorical or [], auxiliary or [])
    options = _read_options(sheet, encoding, delimiter, header, decimal, day_first)
    train_on_file(Sources(file, test, unlabeled), options, roles, wishes, out, as_json)


@app.command()
def predict(
    model: Model,
    file: File,
    out: Annotated[
        str, _option("A CSV or Parquet file to write. By default CSV goes to standard output.", metavar="FILE")
    ] = "-",
    keep: Annotated[list[str] | None, _columns("Copy this column, such as an ID, to the output.")] = None,
    interval: Annotated[
        float | None, _option("Numbers: add bounds that hold this share of targets.", metavar="0.9")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="Two classes: use this one, not the saved one.", min=0, max=1)
    ] = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    header: Header = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
) -> None:
    """Write one prediction for each row of a file, in order. Columns are matched by name."""
    from leanfit.cli.predict import predict_file

    options = _read_options(sheet, encoding, delimiter, header, decimal, day_first)
    predict_file(model, file, options, out, keep or [], interval, threshold)


@app.command()
def evaluate(
    model: Model,
    file: File,
    target: Annotated[
        list[str] | None, _option("The column of true answers, if it has another name here.", metavar="COLUMN")
    ] = None,
    weight: Weight = None,
    threshold: Annotated[
        float | None, typer.Option(help="Two classes: use this one, not the saved one.", min=0, max=1)
    ] = None,
    as_json: Json = False,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    header: Header = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
) -> None:
    """Score a model on a labelled file."""
    from leanfit.cli.evaluate import evaluate_file

    options = _read_options(sheet, encoding, delimiter, header, decimal, day_first)
    evaluate_file(model, file, options, target, weight, threshold, as_json)


@app.command()
def distill(
    model: Model,
    file: File,
    out: Annotated[Path, _option("The student's model folder.", metavar="FOLDER")],
    sparsity: Annotated[float, typer.Option(help="The share of its weights that are zero.")] = 0.9,
    test: Annotated[
        str | None, _option("Labelled rows that neither model has seen, to compare their loss on.", metavar="FILE")
    ] = None,
    as_json: Json = False,
    sheet: Sheet = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    header: Header = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
) -> None:
    """Teach one small sparse network from a model's whole bag, on the rows of a file."""
    from leanfit.cli.distill import distill_on_file

    options = _read_options(sheet, encoding, delimiter, header, decimal, day_first)
    distill_on_file(model, file, test, options, sparsity, out, as_json)


@app.command()
def export(model: Model, out: Annotated[Path, typer.Argument(help="The .onnx file to write.")]) -> None:
    """Write a model as one ONNX file, with its input schema and a script that runs it."""
    from leanfit.cli.printing import say
    from leanfit.estimators.exporting import export_model
    from leanfit.estimators.saving import read_model

    say("Wrote {}, its input schema {}, and the script {}.".format(*export_model(read_model(model).model, out)))


@app.command()
def demo(
    name: Annotated[
        str, typer.Argument(help="table, polynomial, l1-vs-l2, dropout, bagging or early-stopping.")
    ] = "table",
    out: Annotated[Path, typer.Option(help="Where to write.", metavar="FOLDER")] = Path("demo"),
) -> None:
    """Train on a real table that scikit-learn ships, or run one of the textbook examples."""
    from leanfit.cli.demos import run_demo

    run_demo(name, out)


def main() -> None:
    from leanfit.cli.printing import complain

    warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
    try:
        app()
    except LeanfitError as error:
        complain(f"Error: {error}")
        sys.exit(1)
    except MemoryError:
        complain("Error: There is not enough memory for this file.")
        sys.exit(1)
