"""A progress bar on standard error. Where that is not a terminal, each stage prints one line instead."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Hears what is being done, and the fraction of it that is done.
Progress = Callable[[str, float], None]
#: Hears the fraction of one stage that is done.
Report = Callable[[float], None]


def silent(stage: str, fraction: float) -> None:
    """The `Progress` that shows nothing."""


@contextmanager
def progress_bar(shown: bool = True) -> Iterator[Progress]:
    if not shown:
        yield silent
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns, console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal
    ) as bar:
        task, announced = bar.add_task("", total=1.0001), set()

        def show(stage: str, fraction: float) -> None:
            bar.update(task, description=stage, completed=fraction)
            heading = stage.partition(":")[0]
            if not console.is_terminal and heading not in announced:
                announced.add(heading)
                console.print(f"{heading}...", markup=False, highlight=False)

        yield show
