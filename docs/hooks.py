"""Fills in the two reference pages from the code, as MkDocs builds them."""

from typing import Any

from typer.testing import CliRunner

import leanfit
from leanfit.cli.main import app

_SECTIONS = {
    "estimators": "Estimators",
    "training": "Training your model",
    "ensembles": "Ablating, tuning and bagging it",
    "regularizers": "Parts",
    "sparse": "Sparse models",
    "data": "Files",
    "errors": "Errors",
}
# What the public names inherit or return, and the members of it that are for users.
_ALSO = {
    "estimators.parameters.TableParameters": "",
    "estimators.networks.NetworkEstimator": "feature_importances_",
    "estimators.base.TableEstimator": "fit ablate",
    "estimators.predictor.TablePredictor": "predict score distill to_onnx save",
    "estimators.classifier.DecidesClasses": "",
    "estimators.classifier.Classifies": "predict_proba threshold_",
    "estimators.regressor.Regresses": "predict_interval",
    "estimators.bags.BagEstimator": "selected_member disagreement",
    "estimators.pictures.parameters.PictureParameters": "",
    "estimators.model.Distillation": "",
    "training.job.TrainingOptions": "",
    "training.history.History": "to_frame plot",
    "regularizers.run.Run": "augment penalty penalties masks validate evaluating progress state_dict",
    "regularizers.site.Site": "value generator rng choose_weights before_forward after_forward",
    "sparse.speeding.SpedUp": "",
}
_ONLY = {
    "LeanImageClassifier": "fit predict predict_proba predict_frame score ablate selected_member distill to_onnx save"
}


def _api() -> str:
    entries = {f"{home}.{name}": _ONLY.get(name) for home, names in leanfit._HOMES.items() for name in names} | _ALSO
    lines = []
    for folder, title in _SECTIONS.items():
        lines.append(f"## {title}")
        for path, members in entries.items():
            options = "" if members is None else f"\n    options:\n      members: {members.split() or 'false'}"
            lines += [f"::: leanfit.{path}{options}"] * path.startswith(f"{folder}.")
    return "\n\n".join(lines)


def _commands() -> str:
    names = [command.callback.__name__ for command in app.registered_commands]
    helps = {name: CliRunner().invoke(app, [name, "--help"], prog_name="leanfit").output for name in names}
    return "\n\n".join(f"## {name}\n\n```text\n{text}```" for name, text in helps.items())


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    fill = {"reference/api.md": _api, "reference/commands.md": _commands}.get(page.file.src_uri)
    return markdown if fill is None else f"{markdown}\n{fill()}"
