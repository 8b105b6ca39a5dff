"""Finding the mediators that cannot be analysed, in one pass over the matrix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmed._runtime.batching import cpu_count, run_overlapped
from jaxmed._runtime.blocks import LONGEST_SIDE, steps, tiles
from jaxmed._runtime.kernels import kernel
from jaxmed._runtime.mapped import Pages
from jaxmed._runtime.placement import full_precision
from jaxmed._runtime.uploads import DeviceMatrix, upload_for_checks
from jaxmed._study.design import EXPLAINED, rounding_noise

CONSTANT = "constant"
EXPLAINED_BY_DESIGN = "a copy of the exposure, or explained by the exposure and covariates"
COPY_OF_OUTCOME = "a copy of the outcome"
DUPLICATE = "a duplicate"

# One minus the squared partial correlation. Loose enough for a copy rounded to two decimals.
OUTCOME_COPY_TOLERANCE = 1e-4
# The distance between two columns, each centred and of unit length.
DUPLICATE_DISTANCE = 1e-4
N_FINGERPRINTS = 6
# Two duplicates' keys differ by normal draws with their distance as standard deviation. Each
# key parts them in at most one of these evenly shifted grids, so some grid keeps them together.
N_GRIDS = N_FINGERPRINTS + 1
GRID_WIDTH = 8 * DUPLICATE_DISTANCE * N_GRIDS
MIN_THREADED_ELEMENTS = 10_000_000


class Moments(NamedTuple):
    """For each of `p` columns. A missing or infinite cell makes `variation` not finite."""

    variation: np.ndarray  # (p,) sum of squares about the mean
    unexplained: np.ndarray  # (p,) what the design leaves of it
    along_outcome: np.ndarray  # (p,) the largest product with an outcome's unit residual
    fingerprints: np.ndarray  # (N_FINGERPRINTS, p) products with random centred vectors
    rounding: np.ndarray  # (p,) the variation that rounding alone would give
    extremes: np.ndarray  # (2, p) the least and the greatest value that is not missing


class _Sums(NamedTuple):
    """Over some rows of `p` columns, each less its offset."""

    products: Any  # (probes, p)
    squares: Any  # (p,)
    least: Any  # (p,) of the values themselves; infinite if all are missing
    greatest: Any  # (p,)


def _sum_tile(tile: Any, offset: Any, probes: Any) -> _Sums:
    """For a NumPy or JAX `tile` (m, p), its float64 `offset` (p,) and the `probes` (m, probes)."""
    arrays, shifted = tile.__array_namespace__(), tile - offset
    return _Sums(
        products=probes.T @ shifted,
        squares=arrays.einsum("ij,ij->j", shifted, shifted),
        least=arrays.nanmin(tile, axis=0, initial=np.inf),
        greatest=arrays.nanmax(tile, axis=0, initial=-np.inf),
    )


@kernel
def _sum_on_device(matrix: DeviceMatrix, probes: jax.Array) -> _Sums:
    return _sum_tile(matrix.values, matrix.values[0].astype(float), probes)


def _sum_columns(values: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, _Sums]:
    """Return the (p,) offsets, which are the first row, and the sums over all rows."""
    if (uploaded := upload_for_checks(values)) is not None:
        with full_precision():
            return values[0].astype(float), jax.device_get(_sum_on_device(uploaded, probes))
    p = values.shape[1]
    offset, extremes = np.empty(p), np.full((2, p), [[np.inf], [-np.inf]], values.dtype)
    total = _Sums(np.zeros((probes.shape[1], p)), np.zeros(p), *extremes)

    def add_tiles(part: slice) -> None:
        least, greatest = extremes[:, part]
        with np.errstate(invalid="ignore", over="ignore"):
            for rows, columns in tiles(values[:, part]):
                tile = values[:, part][rows, columns]
                if not rows.start:
                    offset[part][columns] = tile[0]
                sums = _sum_tile(tile, offset[part][columns], probes[rows])
                total.products[:, part][:, columns] += sums.products
                total.squares[part][columns] += sums.squares
                least[columns] = np.minimum(least[columns], sums.least)
                greatest[columns] = np.maximum(greatest[columns], sums.greatest)

    if values.size < MIN_THREADED_ELEMENTS:
        add_tiles(slice(None))
    else:
        run_overlapped(add_tiles, list(steps(p, LONGEST_SIDE)), workers=cpu_count())
    return offset, total


def column_moments(values: np.ndarray, basis: np.ndarray, outcomes: list[np.ndarray]) -> Moments:
    """`basis` is orthonormal with the intercept first; `outcomes` are unit vectors outside it."""
    n, k = len(values), basis.shape[1]
    # The draws only shortlist duplicates, which are then compared in full: no result uses them.
    random = np.random.default_rng(0).standard_normal((n, N_FINGERPRINTS))
    probes = np.column_stack([basis, *outcomes, random - random.mean(axis=0)])
    with np.errstate(invalid="ignore", over="ignore"):
        # Subtracting any one of its values keeps a column's offset from swamping its variance.
        offset, (products, squares, least, greatest) = _sum_columns(values, probes)
        return Moments(
            variation=squares - products[0] ** 2,
            unexplained=squares - np.square(products[:k]).sum(axis=0),
            along_outcome=np.abs(products[k:-N_FINGERPRINTS]).max(axis=0),
            fingerprints=products[-N_FINGERPRINTS:],
            rounding=rounding_noise(offset + products[0] / np.sqrt(n), n, values.dtype),
            extremes=np.where(least <= greatest, [least, greatest], np.nan),
        )


def is_outcome_copy(product: np.ndarray, squared_lengths: np.ndarray) -> np.ndarray:
    """From the product of two residuals, and the product of their sums of squares."""
    return product**2 > (1 - OUTCOME_COPY_TOLERANCE) * squared_lengths


def _lookalikes(keys: np.ndarray, shift: float) -> list[np.ndarray]:
    """Groups of columns whose (N_FINGERPRINTS, p) `keys` share a cell of a grid."""
    cells = np.floor(keys / GRID_WIDTH + shift).astype(np.uint64)
    # One integer for each cell. Two cells that share it cost only a needless comparison.
    codes = np.uint64(1009) ** np.arange(N_FINGERPRINTS, dtype=np.uint64) @ cells
    order = np.argsort(codes)
    edges = np.flatnonzero(np.diff(codes[order])) + 1
    starts, stops = np.concatenate([[0], edges]), np.concatenate([edges, [len(order)]])
    shared = stops - starts > 1
    return [order[start:stop] for start, stop in zip(starts[shared], stops[shared], strict=True)]


def _duplicates(values: np.ndarray, group: Sequence[int]) -> dict[int, int]:
    """For each column of `group` that copies an earlier one, that one."""
    originals: dict[int, np.ndarray] = {}
    copies = {}
    for column in group:
        unit = values[:, column] - values[:, column].mean(dtype=np.float64)
        unit /= np.linalg.norm(unit)
        for original, other in originals.items():
            if 2 * (1 - abs(unit @ other)) < DUPLICATE_DISTANCE**2:
                copies[column] = original
                break
        else:
            originals[column] = unit
    return copies


def screen(values: np.ndarray, names: list[str], moments: Moments, reasons: np.ndarray) -> None:
    """Write into `reasons` why each column that has none yet cannot be analysed."""
    variation, unexplained = moments.variation, moments.unexplained
    for reason, applies in (
        (CONSTANT, variation <= moments.rounding),
        (EXPLAINED_BY_DESIGN, unexplained <= EXPLAINED * variation + moments.rounding),
        (COPY_OF_OUTCOME, is_outcome_copy(moments.along_outcome, unexplained)),
    ):
        reasons[applies & (reasons == "")] = reason

    columns = np.flatnonzero(reasons == "")
    keys = np.abs(moments.fingerprints[:, columns]) / np.sqrt(variation[columns])
    pages = Pages(values)
    for grid in range(N_GRIDS):
        for group in _lookalikes(keys, grid / N_GRIDS):
            left = [column for column in columns[group].tolist() if not reasons[column]]
            pages.used(len(left) * len(values), len(left))
            left.sort(key=lambda column: (len(names[column]), names[column]))
            for copy, original in _duplicates(values, left).items() if len(left) > 1 else ():
                reasons[copy] = f"{DUPLICATE}: equals {names[original]!r} up to units"
