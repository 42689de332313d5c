"""The commands and their options. Each imports its work late, so that `--help` is quick."""

import atexit
import gc
import sys
import warnings
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from leanfit.errors import LeanfitError, SettingError

app = typer.Typer(
    help="Train a regularised model on a table or on pictures, and see what each regularizer bought.",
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
    str,
    typer.Argument(help="CSV or TSV (also compressed), Parquet, xlsx, JSON Lines, - for standard input, or pictures."),
]
Model = Annotated[Path, typer.Argument(help="A model folder.")]
Json = Annotated[bool, _option("Print the result as JSON, and nothing else, on standard output.", "--json")]
Threshold = Annotated[
    str | None, _option("Two classes: a probability, or recall=0.8, precision=0.9 or f1.", metavar="AIM")
]
Weight = Annotated[str | None, _option("A column of row weights.", metavar="COLUMN")]
_FILE_OPTIONS = {
    "sheet": Annotated[str | None, _option("A workbook's sheet, by name or number from 1.")],
    "encoding": Annotated[str | None, _option("The text's encoding, such as cp1251.")],
    "delimiter": Annotated[str | None, _option("What separates cells: a character, tab or space.")],
    "header": Annotated[bool | None, _option("Whether a row names the columns.", "--header/--no-header")],
    "decimal": Annotated[str | None, _option("The decimal mark: . or ,", metavar="MARK")],
    "day_first": Annotated[bool | None, _option("How to read 01/02/2024.", "--day-first/--month-first")],
}


def _reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the options about files in place of the command's last parameter, which then gets them as one."""

    def with_options(**given: Any) -> None:
        from leanfit.data.files import ReadOptions

        options = ReadOptions(**{name: given.pop(name) for name in _FILE_OPTIONS})
        command(**given, options=options)

    offered: Any = wraps(command)(with_options)
    more = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=own) for name, own in _FILE_OPTIONS.items()
    ]
    offered.__signature__ = Signature([*list(signature(command).parameters.values())[:-1], *more])
    offered.__annotations__ = command.__annotations__ | _FILE_OPTIONS
    return offered


@app.command()
@_reads_files
def train(
    file: File,
    target: Annotated[list[str] | None, _columns("A table's column to predict.")] = None,
    out: Annotated[Path, _option("The model folder to write. [default: model]", metavar="FOLDER")] = Path("model"),
    task: Annotated[list[TaskKind] | None, _option("Once, or once for each target. By default it is inferred.")] = None,
    test: Annotated[
        str | None, _option("Score on this file or folder, and not on rows held out.", metavar="FILE")
    ] = None,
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
    backbone: Annotated[
        str | None, _option("Pictures: a pretrained model, such as facebook/dinov2-small.", metavar="NAME_OR_FOLDER")
    ] = None,
    size: Annotated[int | None, _option("Pictures: about how many pixels a side to work at.", metavar="PIXELS")] = None,
    epochs: Annotated[int | None, _option("Pictures: passes over them. By default more for fewer pictures.")] = None,
    flip: Annotated[
        bool | None, _option("Pictures: mirror them. By default where it helps.", "--flip/--no-flip")
    ] = None,
    views: Annotated[int | None, _option("Pictures: predict from the mean over this many views.", metavar="N")] = None,
    resume: Annotated[bool, _option("Go on from the checkpoints that a killed run left in --out.", "--resume")] = False,
    time_limit: Annotated[
        float | None, _option("For the whole of training, scoring and the ledger.", metavar="SECONDS")
    ] = None,
    ablate: Annotated[bool, _option("Whether to measure what each regularizer bought.", "--ablate/--no-ablate")] = True,
    seed: Annotated[int, typer.Option(help="The same seed gives the same model.", min=0, max=2**32 - 1)] = 0,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    as_json: Json = False,
    options: Any = None,
) -> None:
    """Train a model, score it on unseen rows, and write it with its report."""
    from leanfit.cli.choosing import Wishes
    from leanfit.cli.inputs import Roles
    from leanfit.cli.train import train_on
    from leanfit.storage.folder import check_destination

    check_destination(out)
    for_pictures = {"backbone": backbone, "size": size, "epochs": epochs, "flip": flip, "views": views}
    for_tables = {
        "target": target, "task": task, "group": group, "time": time, "weight": weight, "drop": drop,
        "categorical": categorical, "auxiliary": auxiliary, "unlabeled": unlabeled,
    }  # fmt: skip
    is_folder = Path(file).is_dir()
    for name, value in (for_tables if is_folder else for_pictures).items():
        if value is not None:
            needs = "a file with a table" if is_folder else "a folder of pictures"
            raise SettingError(f"--{name} needs {needs}, and {file} is {'a' if is_folder else 'not a'} folder.")
    given = for_pictures | {
        "metric": metric, "positive": positive, "threshold": threshold, "effort": effort and effort.value,
        "sparsity": sparsity, "time_limit": time_limit, "random_state": seed, "device": device, "combine": combine,
    }  # fmt: skip
    parameters: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    parameters |= {} if bootstrap is None else {"cv": "bootstrap", "n_members": bootstrap}
    parameters |= {kind.value: "auto" for kind in augment or []}
    names = [name.strip() for name in members.split(",")] if members else []
    wishes = Wishes(parameters, [kind.value for kind in task or []], names, ablate, cluster, resume)
    if is_folder:
        from leanfit.cli.pictures import picture_material

        material = picture_material(Path(file), test, wishes, out)
    elif target:
        from leanfit.cli.tables import table_material

        roles = Roles(target, group or [], time, weight, drop or [], categorical or [], auxiliary or [])
        material = table_material(file, test, unlabeled, options, roles, wishes)
    else:
        known = Path(file).exists() or file == "-"
        raise SettingError(
            "Name the column to predict with --target." if known else f"There is no file or folder {file}."
        )
    train_on(material, wishes, out, as_json)


@app.command()
@_reads_files
def predict(
    model: Model,
    file: File,
    out: Annotated[
        str, _option("A CSV, Parquet or xlsx file to write. By default CSV goes to standard output.", metavar="FILE")
    ] = "-",
    keep: Annotated[list[str] | None, _columns("Copy this column, such as an ID, to the output.")] = None,
    interval: Annotated[
        float | None, _option("Numbers: add bounds that hold this share of targets.", metavar="0.9")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="Two classes: use this one, not the saved one.", min=0, max=1)
    ] = None,
    options: Any = None,
) -> None:
    """Write one prediction for each row of a file, or each picture of a folder. Columns are matched by name."""
    from leanfit.cli.predict import predict_file

    predict_file(model, file, options, out, keep or [], interval, threshold)


@app.command()
@_reads_files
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
    options: Any = None,
) -> None:
    """Score a model on a labelled file."""
    from leanfit.cli.evaluate import evaluate_file

    evaluate_file(model, file, options, target, weight, threshold, as_json)


@app.command()
@_reads_files
def distill(
    model: Model,
    file: File,
    out: Annotated[Path, _option("The student's model folder.", metavar="FOLDER")],
    sparsity: Annotated[float, typer.Option(help="The share of its weights that are zero.")] = 0.9,
    test: Annotated[
        str | None, _option("Labelled rows that neither model has seen, to compare their loss on.", metavar="FILE")
    ] = None,
    as_json: Json = False,
    options: Any = None,
) -> None:
    """Teach one small sparse network from a model's whole bag, on the rows of a file."""
    from leanfit.cli.distill import distill_on_file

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

    # Imports make a million objects that live to the end. Searching them for garbage took a quarter of the start-up.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
    try:
        app()
    except LeanfitError as error:
        complain(f"Error: {error}")
        sys.exit(1)
    except MemoryError:
        complain("Error: There is not enough memory for this file.")
        sys.exit(1)
