"""Real data for learning jaxmed. They are installed with the package, so nothing is downloaded."""

from importlib import resources
from typing import NamedTuple

import pandas as pd

__all__ = ["Dataset", "aomic_brain"]


class Dataset(NamedTuple):
    """Two tables that have a row for each sample, and the sample ids as their index.

    Attributes
    ----------
    samples
        The exposures, outcomes and covariates. Pass it as `data`.
    mediators
        A column for each candidate mediator. Pass it as `mediators`.
    """

    samples: pd.DataFrame
    mediators: pd.DataFrame


def _read(folder: str, table: str) -> pd.DataFrame:
    with resources.files(__name__).joinpath(folder, f"{table}.csv.gz").open("rb") as file:
        return pd.read_csv(file, compression="gzip", index_col="sample_id")


def aomic_brain() -> Dataset:
    """Brain morphometry and personality scores of 226 students, from AOMIC-PIOP2.

    The data are in the public domain (CC0). Please credit Snoek et al. (2021) if you use them.

    Returns
    -------
    Dataset
        `samples` has `sex`, `age` in years, `bmi`, `handedness`, `education` (an academic or an
        applied university), `raven` (a reasoning score), the five personality scores `neo_n`
        (neuroticism), `neo_e`, `neo_o`, `neo_a` and `neo_c`, and `icv` (intracranial volume in
        cubic millimetres). Nine of its cells are missing. `mediators` has the area, mean
        curvature, thickness and volume of 148 cortical regions, and 45 subcortical volumes, of
        which four are zero in everyone.

    References
    ----------
    Snoek et al. (2021), Scientific Data 8:85. The data set is
    doi:10.18112/openneuro.ds002790.v2.0.0.

    Examples
    --------
    >>> samples, brain = jaxmed.datasets.aomic_brain()
    >>> samples.shape, brain.shape
    ((226, 12), (226, 637))
    """
    return Dataset(_read("aomic", "phenotypes"), _read("aomic", "mediators"))
