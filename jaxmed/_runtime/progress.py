"""A progress bar for terminals and notebooks."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

QUIET_SECONDS = 1.0
SECONDS_BETWEEN_REDRAWS = 0.25


class ReportProgress(Protocol):
    def __call__(self, completed: int, total: int | None = None) -> None: ...


def _show(bar: Progress, cleanup: ExitStack) -> Callable[[], None]:
    """Put the bar on screen until `cleanup`, and return what redraws it."""
    if not bar.console.is_jupyter:
        return cleanup.enter_context(bar).refresh
    # Rich's own display needs ipywidgets, which many notebooks lack.
    from IPython.display import HTML, display

    handle = display(HTML(""), display_id=True)
    cleanup.callback(handle.update, HTML(""))
    return lambda: handle.update(bar.make_tasks_table(bar.tasks))


@contextmanager
def progress_bar(description: str, total: int, *, enabled: bool = True) -> Iterator[ReportProgress]:
    """Yield a function that reports the work done. Short runs and log files show no bar."""
    console = Console(stderr=True)
    visible = enabled and (console.is_terminal or console.is_jupyter)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, auto_refresh=False)
    task = bar.add_task(description, total=total)
    next_refresh = time.monotonic() + QUIET_SECONDS
    redraw = None

    def report(completed: int, total: int | None = None) -> None:
        nonlocal next_refresh, redraw
        bar.update(task, completed=completed, total=total)
        if visible and time.monotonic() >= next_refresh:
            next_refresh = time.monotonic() + SECONDS_BETWEEN_REDRAWS
            redraw = redraw or _show(bar, cleanup)
            redraw()

    with ExitStack() as cleanup:
        yield report
