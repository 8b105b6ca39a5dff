"""Run the simulations behind docs/calibration.md, and rewrite its tables and figures.

    python scripts/calibrate.py CHECKPOINT [PART ...] [--data FOLDER] [--share 1/2] [--design REGEX]

Finished replicates are kept in the checkpoint file, so a second call resumes. Processes that are
given different shares can use one checkpoint side by side; a last call without --share writes the
page. The --data folder holds aomic_brain/, mouse_liver/, qmdiab/ and tcga_lusc/, each with a
mediators.csv.gz.
"""

import argparse
import re
from pathlib import Path

from calibration.cells import cells, run_cell, worst_cells
from calibration.page import rewrite_page


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("parts", nargs="*", help="all by default")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--share", help="i/n: run every n-th cell, starting with the i-th")
    parser.add_argument("--design", default="", help="only these rows of nulls and mediated")
    arguments = parser.parse_args()
    chosen = list(cells(arguments.data))
    if unknown := set(arguments.parts) - {cell.part for cell in chosen} - {"worst"}:
        parser.error(f"no such part: {', '.join(unknown)}")
    if "worst" in (arguments.parts or ["worst"]):
        chosen += worst_cells(arguments.data, arguments.checkpoint)
    chosen = [cell for cell in chosen if cell.part in (arguments.parts or [cell.part])]
    chosen = [
        cell
        for cell in chosen
        if cell.part not in ("nulls", "mediated")
        or re.search(arguments.design, cell.labels["design"])
    ]
    first, step = map(int, (arguments.share or "1/1").split("/"))
    finished = []
    for cell in chosen[first - 1 :: step]:
        finished.append((cell, run_cell(cell, arguments.checkpoint)))
        estimates = finished[-1][1].measures["estimate"].round(4).to_dict()
        print(cell.part, cell.labels, estimates, flush=True)
    if not arguments.share:
        rewrite_page(finished)


if __name__ == "__main__":
    main()
