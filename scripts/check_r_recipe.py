"""Run the R code of docs/from-r.md, and compare its numbers with the same analyses in Python.

    python scripts/check_r_recipe.py

It needs Rscript on the path, with the package reticulate, and must run in a virtual environment
that has jaxmed. The exit status is 0 only if everything agrees.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from manual.pages import examples, pages

import jaxmed

# Written from R's side, so that the way back from Python is checked too.
EXPORT = """
stopifnot(is.character(strongest$excluded), is.logical(strongest$selected))
gaps <- data.frame(a = c(NA, TRUE), b = c(NA, 1L), c = c(NA, 0.5), d = factor(c(NA, "x")))
stopifnot(py_to_r(r_to_py(as_table(gaps))$isna()$to_numpy()) == is.na(gaps))
for (name in ls()) {
  if (inherits(get(name), "python.builtin.object") && py_has_attr(get(name), "for_exposure")) {
    result <- get(name)
    result <- result$for_exposure(tail(unlist(result$exposures), 1))
    write.csv(result$effects, paste0("exported/", name, ".effects"))
    write.csv(result$mediators["contribution"], paste0("exported/", name, ".mediators"))
  }
}
"""


def in_python() -> dict[str, jaxmed.Result]:
    """The page's analyses, under the names that they have there."""
    samples, brain = jaxmed.datasets.aomic_brain()
    weight = pd.cut(samples["bmi"], [0, 20, 25, np.inf], labels=["low", "middle", "high"])
    samples = samples.assign(weight=weight)
    by_sex = {"data": samples, "exposure": "sex", "reference": "male", "outcome": "neo_n"}
    by_weight = by_sex | {"exposure": "weight", "reference": "middle", "covariates": "age + sex"}
    study = jaxmed.prepare(**by_sex, mediators=brain.iloc[:, -45:], covariates="age")
    one = jaxmed.prepare(**by_sex, mediators=brain[["Right-Amygdala_volume"]], covariates="age")
    published = {"as_published": True, "seed": 1}
    return {
        "fit": jaxmed.mediate(**by_sex, mediators=brain, covariates="age + education + raven"),
        "by_level": jaxmed.mediate(**by_weight, mediators=brain).for_exposure("weight[high]"),
        "debiased": jaxmed.hima2(study, as_published=True),
        "classic": jaxmed.hima(study, as_published=True),
        "posterior": jaxmed.bslmm(study, **published),
        "splits": jaxmed.ps5(study, n_splits=20, aggregation="adaptive", **published),
        "one": jaxmed.single(one, test="quasi_bayesian", n_draws=1000, **published),
    }


def run_recipe(folder: Path) -> None:
    recipe = [one.code for one in examples(pages()["docs/from-r.md"]) if one.language == "r"]
    (folder / "recipe.R").write_text("\n".join([*recipe, EXPORT]), "utf-8")
    (folder / "exported").mkdir()
    (folder / ".venv").symlink_to(sys.prefix)
    # That variable would override the recipe's choice of Python.
    environment = {name: value for name, value in os.environ.items() if name != "RETICULATE_PYTHON"}
    subprocess.run(["Rscript", "recipe.R"], cwd=folder, env=environment, check=True)


def main() -> None:
    if not shutil.which("Rscript"):
        sys.exit("Rscript is not on the path.")
    with tempfile.TemporaryDirectory() as folder:
        run_recipe(Path(folder))
        exported, expected = Path(folder, "exported"), in_python()
        if (found := {path.stem for path in exported.iterdir()}) != set(expected):
            sys.exit(f"The page makes {sorted(found)}, but this script {sorted(expected)}.")
        for name, result in expected.items():
            tables = {"effects": result.effects, "mediators": result.mediators[["contribution"]]}
            for kind, table in tables.items():
                from_r = pd.read_csv(exported / f"{name}.{kind}", index_col=0).astype(float)
                # Selection is in float32, and `fit` codes a covariate the other way round.
                pd.testing.assert_frame_equal(
                    from_r, table, check_names=False, rtol=1e-4, atol=1e-4, obj=f"{name}${kind}"
                )
            print(f"{name}: R and Python agree")


if __name__ == "__main__":
    main()
