"""Run every Python and command-line example in the manual against the installed jaxmed.

    python scripts/check_examples.py [REVISION]

With a git revision, it runs that revision's manual. The files and variables that the examples name
are simulated. Examples that need a GPU or Slurm, or that install the package, are listed as
skipped, and so is a page that needs R where there is none. The exit status is 0 only if all others
ran. check_r_recipe.py runs the calls from R.
"""

import re
import shutil
import sys
import tempfile
import warnings
from contextlib import chdir
from typing import Any

import anndata
import nibabel
import numpy as np
import pandas as pd
from manual.pages import Example, examples, pages
from manual.running import commands, lacks_r, run, run_command

import jaxmed

N, P = 160, 20
SKIPPED = ("pip install", '"gpu"', "--slurm")
# So that the simulations end in seconds.
SHORTER = {"n_replicates=400": "n_replicates=3", "jaxmed power": "jaxmed power --n-replicates 3"}
SHORTER |= {"(plan, ": "(plan, n_replicates=3, "}


def write_study() -> dict:
    """Writes the files into the working folder, and returns the variables."""
    rng, ids = np.random.default_rng(0), pd.Index([f"s{i}" for i in range(N)], name="id")
    x = rng.normal(size=N)
    names = [
        "Nnt",
        "Left-Putamen",
        "Right-Putamen",
        *(f"cg{j // 4}_{'abcd'[j % 4]}" for j in range(P - 3)),
    ]
    mediators = pd.DataFrame(rng.normal(size=(N, P)) + np.outer(x, np.arange(P) < 3), ids, names)
    y = mediators.iloc[:, :3].sum(axis=1) / 2 + rng.normal(size=N)
    samples = pd.DataFrame(rng.normal(size=(N, 3)), ids, ["age", "b_cells", "pack_years"]).assign(
        **dict.fromkeys(("x", "ses", "smoking", "bmi", "prs"), x),
        **dict.fromkeys(("y", "hba1c", "fev1", "score"), y),
        smoker=np.where(x > 0, "ever", "never"),
        t2d=y > rng.logistic(size=N),
        years=rng.exponential(size=N) * np.exp(-y / 3),
        died=np.arange(N) % 4 > 0,
        visits=np.round(np.exp(y / 3)),
        sex=np.arange(N) % 2,
        site=np.arange(N) // 10,
    )
    samples.to_csv("samples.csv")
    for name in ("mediators", "features", "cpgs", "metabolites", "brain", "methylation", "pilot"):
        mediators.to_csv(f"{name}.csv")
    mediators.to_csv("methylation.csv.gz")
    samples.join(mediators).to_excel("study.xlsx")
    anndata.AnnData(mediators, samples.drop(columns="smoker")).write_h5ad("study.h5ad")
    pd.DataFrame({"name": names, "pathway": np.arange(P) // 5}).to_csv("annotation.csv")
    first, second = rng.random((2, 2000))
    pd.DataFrame({"p_exposure": first, "p_outcome": second}).to_csv("tests.csv")
    nibabel.Nifti1Image(np.int16([[[12, 51]]]), np.eye(4)).to_filename("atlas.nii.gz")
    roles = {"data": samples, "mediators": mediators, "outcome": "y"}
    study = jaxmed.prepare(**roles, exposure="x")
    levels = pd.qcut(x, 3, ["never", "former", "current"])
    several = jaxmed.ps5(**roles | {"data": samples.assign(smoking=levels)}, exposure="smoking")
    given = {"samples": samples, "M": mediators, "cpgs": mediators, "C": samples[["age"]]}
    given |= {"x": x, "y": y, "first": first, "second": second, "imputed": [samples, samples]}
    return given | {"jaxmed": jaxmed, "study": study, "one": jaxmed.ps5(study), "several": several}


def run_on_stand_ins(example: Example, variables: dict[str, Any]) -> None:
    code = example.code
    for long, short in SHORTER.items():
        code = code.replace(long, short)
    shutil.rmtree("results", ignore_errors=True)
    if example.language in ("python", "r"):
        run(example._replace(code=code), variables)
        return
    for arguments in commands(code):
        shutil.rmtree("results", ignore_errors=True)
        for number in "123" if arguments[0] == "pool" else "":
            variables["one"].save(f"results/{number}")
        run_command(arguments)


def check_page(page: str, found: list[Example], stand_ins: dict[str, Any]) -> int:
    """Gives the number of examples that failed."""
    # A page that shows its outputs must run as it is pasted.
    is_worked = any(example.output is not None for example in found)
    variables, has_result, n_failed = {} if is_worked else dict(stand_ins), is_worked, 0
    can_run = not lacks_r(found) and page != "docs/from-r.md"
    with tempfile.TemporaryDirectory() as empty, chdir(empty if is_worked else "."):
        for example in found:
            code = example.code
            is_ours = example.language in ("python", "r") or bool(commands(code))
            is_skipped = not (can_run and is_ours) or any(word in code for word in SKIPPED)
            if not has_result:
                variables["result"] = stand_ins["several" if "for_exposure" in code else "one"]
            has_result |= bool(re.search("^result = ", code, re.M))
            verdict = "skipped" if is_skipped else "ran"
            try:
                if not is_skipped:
                    (run if is_worked else run_on_stand_ins)(example, variables)
            except Exception as error:
                verdict, n_failed = f"FAILED with {error!r}", n_failed + 1
            print(f"{page}: {code.splitlines()[0][:60]}: {verdict}", flush=True)
    return n_failed


def main() -> None:
    warnings.simplefilter("ignore")
    manual = pages(sys.argv[1] if sys.argv[1:] else None)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        stand_ins = write_study()
        n_failed = sum(check_page(page, examples(text), stand_ins) for page, text in manual.items())
    sys.exit(bool(n_failed))


if __name__ == "__main__":
    main()
