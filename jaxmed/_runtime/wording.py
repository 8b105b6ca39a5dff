"""Pieces of messages and notes."""

import difflib
import re
from collections.abc import Iterable

# All but the line break, and the marks that reverse the direction of the text after them.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, quoted, and how many more there are."""
    names = list(names)
    shown = ", ".join(repr(str(name)) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the near match, or nothing."""
    by_folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[near[0]]!r}?" if near else ""


def option(name: str, value: str | float = "...") -> str:
    """An option as Python and the command line spell it."""
    return f"{name}={value!r} (--{name.replace('_', '-')} {value})"


def printable(text: str) -> str:
    """With control characters spelt out, so that a name cannot command a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
