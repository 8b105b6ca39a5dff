"""A statistic as a map on an atlas."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from jaxmed._io.optional import optional_module
from jaxmed._results.exposures import require_one_exposure
from jaxmed._results.result import Result
from jaxmed._runtime.wording import listing
from jaxmed.errors import InputError


def _values(result: Result, names: pd.Index, statistic: str) -> pd.Series:
    """From the mediators or the groups, whichever the `names` are of."""
    tables = [result.mediators, *([] if result.groups is None else [result.groups])]
    table = max(tables, key=lambda one: names.isin(one.index).sum())
    if not names.isin(table.index).any():
        raise InputError(
            f"labels names no mediator or group of this result, only {listing(names)}."
        )
    numbers = table.select_dtypes(["number", "bool"])
    if statistic not in numbers:
        raise InputError(f"There is no statistic {statistic!r}. There are {listing(numbers, 30)}.")
    return numbers[statistic].astype(float)[table.index.isin(names)]


def statistic_map(result: Result, atlas: Any, labels: Any, statistic: str) -> Any:
    """`labels` maps names to the atlas's whole numbers. Other voxels are NaN, which is no value."""
    require_one_exposure(result)
    nibabel, numbers = optional_module("nibabel", "nibabel"), pd.Series(labels).rename(str)
    if numbers.dtype.kind not in "iuf":
        raise InputError("labels must map each mediator or group to its number in the atlas.")
    try:
        image = nibabel.load(atlas) if isinstance(atlas, str | PathLike) else atlas
        regions = np.asanyarray(image.dataobj)
    except (OSError, AttributeError, nibabel.filebasedimages.ImageFileError) as error:
        raise InputError(f"atlas must be a NIfTI image or its file: {error}") from error
    present, places = np.unique(np.nan_to_num(regions), return_inverse=True)
    if np.abs(present - np.rint(present)).max() > 1e-3:
        raise InputError("The atlas holds fractions. Give one with a whole number for each region.")
    values = _values(result, numbers.index, statistic)
    numbers = numbers[numbers.index.isin(values.index)]
    if len(shared := numbers.index[numbers.duplicated(keep=False)]):
        raise InputError(f"{listing(shared)} share a label. Map one of them, or their group.")
    if len(absent := numbers.index[~numbers.isin(np.rint(present))]):
        raise InputError(f"The atlas has no voxel with the label of {listing(absent)}.")
    by_label = pd.Series(values[numbers.index].to_numpy(), numbers.to_numpy(float))
    voxels = (
        by_label.reindex(np.rint(present).astype(float)).to_numpy()[places].reshape(regions.shape)
    )
    mapped = nibabel.Nifti1Image(voxels, image.affine, image.header)
    # The atlas's header calls its voxels labels, and float32 would round small p-values to 0.
    mapped.set_data_dtype(np.float64)
    mapped.header.set_intent("none")
    mapped.header["cal_min"] = mapped.header["cal_max"] = 0
    return mapped
