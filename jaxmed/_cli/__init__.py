"""The `jaxmed` command."""

import inspect
import io
import sys
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from jaxmed._runtime.wording import printable
from jaxmed.errors import JaxmedError

BAD_INPUT = 2
INTERRUPTED = 130
# Each command's module and summary. Only the one that runs is imported, so help is prompt.
COMMANDS = {
    "run": ("run", "Analyse a study, print a summary, and save the result."),
    "compare": ("run", "Run several methods on one study, and show where they agree."),
    "composite": ("run", "Test each mediator from its two p-values, by HDMT or DACT."),
    "scan": ("run", "Analyse many exposures or outcomes, with error rates over the whole scan."),
    "check": (
        "study",
        "Read a study and show what would be analysed, without running an analysis.",
    ),
    "convert": ("study", "Write a table of mediators as a file that need not fit in memory."),
    "doctor": (
        "machine",
        "Show the devices that jaxmed can use, and say why a GPU is not among them.",
    ),
    "demo": (
        "demo",
        "Simulate an imaging study, analyse it, and show the findings beside the truth.",
    ),
    "power": ("power", "Simulate a planned study: its power, or the sample size that it needs."),
    "report": ("saved", "Write the HTML report of a saved result."),
    "overlap": ("saved", "Put two exposures' findings side by side, and test their overlap."),
    "pool": ("saved", "Pool the results of multiply imputed data sets by Rubin's rules."),
    "meta": ("saved", "Combine the saved results of several cohorts."),
    "sensitivity": (
        "saved",
        "Show how strong an unmeasured cause of mediators and outcome must be to erase an effect.",
    ),
}


class Commands(TyperGroup):
    """Ends any command that meets bad input or Ctrl-C with one message and no traceback."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except JaxmedError as error:
            message, status = f"Error: {error}", BAD_INPUT
        except MemoryError as error:
            message, status = f"Error: out of memory. {error}", BAD_INPUT
        except KeyboardInterrupt:
            message, status = "Interrupted.", INTERRUPTED
        typer.echo(printable(message), err=True)
        raise typer.Exit(status)


class ImportedOnUse(Commands):
    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[Any, Any, list[str]]:
        name, _, arguments = super().resolve_command(ctx, args)
        module, summary = COMMANDS[str(name)]
        function, alone = (
            vars(import_module(f"{__name__}.{module}"))[str(name)],
            typer.Typer(add_completion=False),
        )
        kind = getattr(function, "command_class", None)
        alone.command(name, cls=kind, help=inspect.getdoc(function) or summary)(function)
        return name, typer.main.get_command(alone), arguments


app = typer.Typer(
    cls=ImportedOnUse, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for _name, (_, _summary) in COMMANDS.items():
    app.command(_name, help=_summary)(lambda: None)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"jaxmed {version('jaxmed')}")
        raise typer.Exit


@app.callback()
def _describe(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """High-dimensional causal mediation analysis."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A mediator's name may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="jaxmed")
