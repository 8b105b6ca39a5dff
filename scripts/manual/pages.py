"""The manual's pages, and the fenced examples in them."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(
    r"^```(python|console|bash|r)\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.S | re.M
)


class Example(NamedTuple):
    language: str
    code: str
    output: str | None  # the text block that directly follows it


def examples(text: str) -> list[Example]:
    return [Example._make(found.groups()) for found in EXAMPLE.finditer(text)]


def with_outputs(text: str, outputs: list[str]) -> str:
    """The page with new `outputs`, one for each example, wherever it shows an example's output."""
    for found, output in reversed(list(zip(EXAMPLE.finditer(text), outputs, strict=True))):
        if found[3] is not None:
            text = text[: found.start(3)] + output + text[found.end(3) :]
    return text


def pages(revision: str | None = None) -> dict[str, str]:
    """Each page's text by its path, in a git revision or else in the working tree."""
    if revision is None:
        paths = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        return {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in paths}

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=ROOT, encoding="utf-8")

    names = git("ls-tree", "-r", "--name-only", revision, "README.md", "docs").split()
    return {name: git("show", f"{revision}:{name}") for name in names if name.endswith(".md")}
