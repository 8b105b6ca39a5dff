"""The help of a command with many options: the common ones first, and the others by topic."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from typer.core import TyperCommand

Rows = list[tuple[str, str]]
ARGUMENTS = "jaxmed.arguments"


class Page(NamedTuple):
    title: str
    rows: Rows
    closing: str = ""


def panel_rows(ctx: Any, panel: str) -> Rows:
    """The options that typer would show in this panel."""
    return [
        # Their brackets were escaped for rich.
        (one.get_help_record(ctx)[0], one.help.replace(r"\[", "["))
        for one in ctx.command.params
        if getattr(one, "rich_help_panel", None) == panel
    ]


def _topic(arguments: list[str]) -> str:
    """The word after --help, or else the --method."""
    words = [part for argument in arguments for part in argument.split("=", 1)]
    following = {first: second for first, second in pairwise(words) if second[:1] != "-"}
    return following.get("--help", following.get("--method", "")).casefold()


def paged_help(first: Page, topics: Callable[[Any], Mapping[str, Page]]) -> type[TyperCommand]:
    """A kind of command whose `--help TOPIC` is one of its `topics`, and `--help all` typer's."""

    class Paged(TyperCommand):
        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            ctx.meta[ARGUMENTS] = list(args)
            return super().parse_args(ctx, args)

        def format_help(self, ctx: Any, formatter: Any) -> None:
            if (topic := _topic(ctx.meta.get(ARGUMENTS, []))) == "all":
                super().format_help(ctx, formatter)
                return
            page = topics(ctx).get(topic, first)
            formatter.write_usage(ctx.command_path, "SAMPLES [OPTIONS]")
            formatter.write_text(page.title)
            formatter.write_paragraph()
            with formatter.indentation():
                formatter.write_dl(page.rows, col_max=24)
            if page.closing:
                formatter.write_paragraph()
                formatter.write_text(page.closing)

    return Paged
