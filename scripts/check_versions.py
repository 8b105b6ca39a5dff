"""Run the quick tests on the lowest stated versions of the dependencies, and on the newest.

    python scripts/check_versions.py [lowest] [newest] [--python 3.14]

It needs uv (pip install uv), which makes an environment for each. The Python is named by its
version or its path. The exit status is 0 only if every run passed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
RESOLUTIONS = {"lowest": "lowest-direct", "newest": "highest"}


def passes(which: str, python: str) -> bool:
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    tools = [one for one in extras["test"] if not one.startswith("jaxmed")]
    with tempfile.TemporaryDirectory() as folder:
        own = Path(folder, "Scripts" if os.name == "nt" else "bin", "python")
        install = ["uv", "pip", "install", "--quiet", "--python", own, "--only-binary", ":all:"]
        commands = [
            ["uv", "venv", "--quiet", "--python", python, folder],
            [*install, "--resolution", RESOLUTIONS[which], "--editable", ".[formats]"],
            # The test tools are the newest that leave those versions in place.
            [*install, *tools],
            ["uv", "pip", "list", "--python", own, "--format", "freeze"],
            [own, "-m", "pytest", "-q", "-n", "auto", "-m", "not slow"],
        ]
        return all(not subprocess.run(command, cwd=ROOT).returncode for command in commands)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", help="lowest, newest, or by default both")
    parser.add_argument("--python", default=(ROOT / ".python-version").read_text().strip())
    arguments = parser.parse_args()
    if unknown := set(arguments.runs) - set(RESOLUTIONS):
        parser.error(f"no such run: {', '.join(unknown)}")
    failed = [run for run in arguments.runs or RESOLUTIONS if not passes(run, arguments.python)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
