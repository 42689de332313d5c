"""`leanfit demo`: a real table, and the textbook's examples."""

from importlib import import_module
from pathlib import Path

from leanfit.cli.printing import say
from leanfit.errors import SettingError, did_you_mean
from leanfit.storage.atomic import replacing

EXAMPLES = ("polynomial", "l1-vs-l2", "dropout", "bagging", "early-stopping")


def run_demo(name: str, out: Path) -> None:
    if name == "table":
        import_module(f"{__name__}.table").run(out)
        return
    if name not in EXAMPLES:
        raise SettingError(
            f"There is no demo {name!r}.{did_you_mean(name, EXAMPLES)} Choose from table, {', '.join(EXAMPLES)}."
        )
    text, figure = import_module(f"{__name__}.{name.replace('-', '_')}").run()
    with replacing(out / f"{name}.png") as draft:
        figure.savefig(draft, format="png", dpi=130)
    say(f"{text}\n\nDrew {out / name}.png.")
