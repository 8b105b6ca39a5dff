"""Rerun the worked examples and the notebooks, and store what they show.

    python scripts/refresh_outputs.py [FILE ...]

By default it takes every notebook, and every page on which a text block directly follows an
example. A page's examples run in order in an empty folder, and each such block receives what its
example printed. A picture that they save is kept if the page shows one of that name from figures/.
The notebooks run at their full size, which takes minutes and about 6 GB of memory.
"""

import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import nbformat
from manual.pages import ROOT, examples, pages, with_outputs
from manual.running import lacks_r, run
from nbclient import NotebookClient

FIGURE = re.compile(r"\]\(((?:docs/)?figures/[^)]+)\)")


def refresh_page(path: Path) -> None:
    text = path.read_text("utf-8")
    variables: dict[str, Any] = {}
    outputs = [run(example, variables) for example in examples(text)]
    trimmed = [re.sub(r" +$", "", output, flags=re.M) for output in outputs]
    path.write_text(with_outputs(text, trimmed), "utf-8")
    for figure in map(Path, FIGURE.findall(text)):
        if Path(figure.name).exists():
            shutil.copyfile(figure.name, path.parent / figure)


def refresh_notebook(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # Progress bars leave empty displays, and warnings name this machine's files.
            cell.outputs = [output for output in cell.outputs if _is_lasting(output)]
    nbformat.write(notebook, path)


def _is_lasting(output: nbformat.NotebookNode) -> bool:
    if output.output_type == "stream":
        return output.name == "stdout"
    return output.output_type == "execute_result" or "image/png" in output.data


def main() -> None:
    worked = [
        ROOT / name
        for name, text in pages().items()
        if any(example.output is not None for example in examples(text))
    ]
    named = [Path(name).resolve() for name in sys.argv[1:]]
    n_skipped = 0
    for path in named or [*worked, *sorted(ROOT.glob("notebooks/*.ipynb"))]:
        if path.suffix == ".md" and lacks_r(examples(path.read_text("utf-8"))):
            print(f"{path.name}: skipped, because Rscript is not on the path", flush=True)
            n_skipped += 1
            continue
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            (refresh_page if path.suffix == ".md" else refresh_notebook)(path)
        print(f"{path.name}: refreshed", flush=True)
    sys.exit(bool(n_skipped))


if __name__ == "__main__":
    main()
