"""Run an example as a reader would, in the working folder, and give what it prints."""

import shlex
import shutil
import subprocess
from contextlib import redirect_stdout
from io import StringIO
from typing import Any

from typer.testing import CliRunner

from jaxmed._cli import app

from .pages import Example


def lacks_r(examples: list[Example]) -> bool:
    return any(example.language == "r" for example in examples) and not shutil.which("Rscript")


def commands(code: str) -> list[list[str]]:
    """The arguments of each line that calls jaxmed."""
    lines = code.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("jaxmed")]


def run_command(arguments: list[str]) -> str:
    ran = CliRunner().invoke(app, arguments, catch_exceptions=False)
    if ran.exit_code:
        raise RuntimeError(ran.output)
    return ran.stdout


def run(example: Example, variables: dict[str, Any]) -> str:
    if example.language == "python":
        with redirect_stdout(StringIO()) as printed:
            exec(example.code, variables)
        return printed.getvalue()
    if example.language == "r":
        return subprocess.check_output(["Rscript", "-"], input=example.code, encoding="utf-8")
    return "".join(map(run_command, commands(example.code)))
