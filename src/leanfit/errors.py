"""The exceptions that leanfit raises on purpose. Each message names the cause."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral
from types import ModuleType


class LeanfitError(Exception):
    """Base of every error that leanfit raises on purpose."""


class DataError(LeanfitError, ValueError):
    """A file, table or batch cannot be used as it is. `row` is the position of the row at fault, if one is."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


class SettingError(LeanfitError, ValueError):
    """An option or a strength is out of range, or does not fit the model."""


class TrainingError(LeanfitError, RuntimeError):
    """Training diverged, or the loop around a recipe skipped a call that the recipe needs."""


class ModelFileError(LeanfitError, ValueError):
    """A model folder or checkpoint cannot be read or written."""


class MissingExtraError(LeanfitError, ImportError):
    """A feature needs a package that only one of leanfit's extras installs."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the names nearest to a misspelt one."""
    spelling = {other.casefold(): other for other in known}
    near = [spelling[match] for match in get_close_matches(name.casefold(), spelling)]
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise SettingError(f"{name} must be a whole number, 1 or more; got {value!r}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import what one of leanfit's extras installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        command = f'pip install ".[{extra}]"'
        raise MissingExtraError(f"This needs {error.name}. In a clone of leanfit, run: {command}") from error
