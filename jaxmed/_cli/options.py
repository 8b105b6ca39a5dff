"""Command-line options derived from a function's keywords and its NumPy docstring."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import typer

from jaxmed.errors import InputError

_DESCRIPTIONS = {int: "a whole number", float: "a number", str: "text", NoneType: "none"}


class Keyword(NamedTuple):
    """A keyword-only parameter, with the types that text can be converted to."""

    name: str
    types: tuple[Any, ...]
    default: Any
    help: str

    @property
    def is_switch(self) -> bool:
        return bool in self.types

    @property
    def metavar(self) -> str:
        shown = [_metavar(kind) for kind in self.types if kind is not NoneType]
        return "|".join(shown)

    def convert(self, text: str) -> Any:
        for kind in self.types:
            try:
                return _convert(text, kind)
            except ValueError:
                continue
        expected = " or ".join(_DESCRIPTIONS.get(kind) or _metavar(kind) for kind in self.types)
        raise InputError(f"{flag(self.name)} takes {expected}, not {text!r}.")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _is_mapping(kind: Any) -> bool:
    origin = get_origin(kind) or kind
    return isinstance(origin, type) and issubclass(origin, Mapping)


def _metavar(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "|".join(map(str, get_args(kind)))
    return "NAME=VALUE,..." if _is_mapping(kind) else {str: "TEXT"}.get(kind, kind.__name__.upper())


def _number_or_text(text: str) -> Any:
    return Keyword("", (int, float, str), None, "").convert(text.strip())


def _convert(text: str, kind: Any) -> Any:
    """Raises ValueError if `text` is not of this kind."""
    if kind is NoneType or get_origin(kind) is Literal:
        choices = {str(choice).casefold(): choice for choice in get_args(kind) or [None]}
        if text.casefold() not in choices:
            raise ValueError(text)
        return choices[text.casefold()]
    if _is_mapping(kind):
        pairs = [item.split("=") for item in text.split(",")]
        mapping = {name.strip(): _number_or_text(value) for name, value in pairs}
        if len(mapping) < len(pairs):
            raise ValueError(text)
        return mapping
    return kind(text)


def _convertible_types(annotation: Any) -> tuple[Any, ...]:
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else (annotation,)
    kinds = [
        kind
        for kind in members
        if kind in (bool, *_DESCRIPTIONS) or get_origin(kind) is Literal or _is_mapping(kind)
    ]
    # Anything is valid text, so text is tried last.
    return tuple(sorted(kinds, key=lambda kind: kind is str))


def parameter_help(function: Callable[..., Any]) -> dict[str, str]:
    """The description of each parameter in a NumPy docstring."""
    section = re.search(
        r"^Parameters\n-+\n(.*?)(?=^\S[^\n]*\n-+$|\Z)", inspect.getdoc(function) or "", re.M | re.S
    )
    entries = re.findall(
        r"^(\w[\w, ]*)(?::(.*))?\n?((?: +.*\n?)*)", section[1] if section else "", re.M
    )
    return {
        name.strip(): " ".join((below or inline).split())
        for names, inline, below in entries
        for name in names.split(",")
    }


def keywords(function: Callable[..., Any], unpacked: Any = None) -> dict[str, Keyword]:
    """The keywords of `function`, or of the TypedDict `unpacked` in it, that can be typed."""
    parameters, descriptions = inspect.signature(function).parameters, parameter_help(function)
    defaults = {
        name: one.default for name, one in parameters.items() if one.kind is one.KEYWORD_ONLY
    }
    return {
        name: Keyword(name, types, defaults.get(name), descriptions.get(name, ""))
        for name, hint in get_type_hints(unpacked or function).items()
        if (unpacked or name in defaults) and set(types := _convertible_types(hint)) - {NoneType}
    }


def option(
    name: str,
    kind: Any,
    help_text: str,
    panel: str,
    metavar: str | None = None,
    default: Any = None,
) -> inspect.Parameter:
    """A parameter from which typer makes the option `--name`."""
    declaration = f"{flag(name)}/{flag('no_' + name)}" if kind == bool | None else flag(name)
    info = typer.Option(
        declaration,
        # Square brackets would be taken for markup.
        help=help_text.replace("[", r"\["),
        metavar=metavar,
        rich_help_panel=panel,
        show_default=False,
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info]
    )


def add_options(command: Callable[..., None], options: Sequence[inspect.Parameter]) -> None:
    """Show typer `options` in the place of the command's `**keywords`."""
    own = inspect.signature(command).parameters.values()
    parameters = [*(p for p in own if p.kind is not p.VAR_KEYWORD), *options]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
