"""A study on the device, with the exposures and covariates regressed out."""

import math
import threading
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxmed._models.counts import plain_dispersion
from jaxmed._models.sizes import count_fixed_terms, has_few_mediators
from jaxmed._numerics.linalg.matrix import Streamed, register
from jaxmed._numerics.regression import marginal
from jaxmed._numerics.regression.sandwich import Clusters
from jaxmed._runtime.batching import run_concurrently
from jaxmed._runtime.blocks import bucket, pad
from jaxmed._runtime.devices import for_every_device, free_device_memory, replicated
from jaxmed._runtime.mapped import ColumnReader, Pages, mapping_of
from jaxmed._runtime.memory import fits_in_memory, has_memory_limit, require_memory
from jaxmed._runtime.placement import on_accelerator
from jaxmed._runtime.uploads import take_upload
from jaxmed._study.strata import within_strata
from jaxmed._study.study import Study

BLOCK = 256
MOST_CELLS_OF_SMALL_STUDY = 4e6
WORKING_BYTES = 1e9
LEAST_STREAMING_BYTES = 2e8
MOST_COPIED_BYTES = 6e8
DEVICE_SHARE = 0.6
# An accelerator residualises up to this many elements in one call.
DEVICE_BLOCK_ELEMENTS = 2**24


class Residualised(NamedTuple):
    """Every mediator and the outcome, as a residual of mean square 1. Fits are NumPy arrays.

    Only a continuous outcome has a residual. Another counts as zero, with a scale of 1.
    """

    study: Study
    matrix: Any  # (P, N) an array; or `Streamed`, if that was allowed
    outcome: Array  # (N,)
    terms: marginal.FixedTerms
    slopes: marginal.Slope  # (E, ...)
    mediator_fits: marginal.MarginalFits  # (p,) and (E, p)
    outcome_fit: marginal.MarginalFits  # () and (E,)
    root_weights: np.ndarray  # (n,) by which every row was multiplied
    reader: ColumnReader | None = None  # what a streamed matrix reads from
    dispersion: float = 0.0  # of counts, without mediators

    def exact_values(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Cells in float64, on the scale of `matrix` but with their fixed terms still in."""
        cells = self.study.mediators[np.ix_(rows, columns)].astype(np.float64, copy=False)
        cells -= cells[0].copy()
        cells /= self.mediator_fits.scale[columns]
        if self.study.sampling.population_weights is not None:
            cells *= self.root_weights[rows, None]
        return cells

    def filled(self, n_lanes: int) -> int:
        """The lanes of a batch of so many splits. A streamed matrix feeds only one device."""
        if self.reader is None:
            return for_every_device(n_lanes)
        return next(n for n in count(n_lanes) if math.gcd(n, for_every_device(1)) == 1)

    def on_every_device(self) -> "Residualised":
        """Only for kernels that share out lanes. In others, the devices can deadlock."""
        if self.reader is not None:
            return self
        return self._replace(matrix=replicated(self.matrix, for_every_device(1)))

    @property
    def df(self) -> int:
        """Of a regression on the fixed terms alone."""
        strata = self.study.sampling.strata
        absorbed = 0 if strata is None else int(strata.max())
        return self.study.n_samples - count_fixed_terms(self.study) - absorbed

    @property
    def exposure_residual(self) -> np.ndarray:
        """(N,) of the first exposure, on the other fixed terms."""
        weights = np.asarray(self.slopes.weights)[0]
        return weights / (weights @ weights)

    @property
    def exposure_squares(self) -> float:
        return float(np.sum(self.exposure_residual**2))


def padded_rows(n: int) -> int:
    return bucket(n, smallest=64, steps_per_doubling=4 if n <= 2048 else 16)


def padded_columns(p: int) -> int:
    if p <= BLOCK:
        return bucket(p, smallest=32)
    return -(-bucket(p, steps_per_doubling=16) // BLOCK) * BLOCK


def compiles_longer_than_it_runs(study: Study) -> bool:
    """Then generous padding pays, since the next study will find its kernels compiled."""
    return study.mediators.size <= MOST_CELLS_OF_SMALL_STUDY


def _compared(study: Study, values: np.ndarray) -> np.ndarray:
    return within_strata(values, study.sampling.strata, study.sampling.population_weights)


def _factorise(
    study: Study, root_weights: np.ndarray
) -> tuple[marginal.FixedTerms, marginal.Slope]:
    n, ids = study.n_samples, study.sampling.clusters
    others = np.column_stack([study.covariates, *(one.values for one in study.exposures)])
    others, held = _compared(study, others - others.mean(axis=0)), None
    design = np.column_stack([np.ones(n), others]) * root_weights[:, None]
    if study.is_matched:
        # Sampling a rare outcome shifts the cases' mediators by the same amount at any exposure.
        held = pad(_compared(study, study.outcome) * root_weights, padded_rows(n))
    clusters = None
    if ids is not None:
        sizes = np.bincount(ids, minlength=padded_rows(int(ids.max()) + 1))
        clusters = Clusters(*jax.device_put((pad(ids, padded_rows(n)), sizes)))
    design = pad(design, padded_rows(n), design.shape[1])
    k = design.shape[1]
    size = bucket(k) if compiles_longer_than_it_runs(study) else k
    return marginal.fixed_terms(design, n, clusters, len(study.exposures), size, held)


def _should_stream(study: Study, n_bytes: float) -> bool:
    """Rather than hold the residuals: if they do not fit, or would double a large array."""
    if study.sampling.strata is not None:
        return False
    if on_accelerator():
        return n_bytes > DEVICE_SHARE * free_device_memory()
    is_held = mapping_of(study.mediators) is None and study.mediators.dtype == np.float32
    if is_held and n_bytes > MOST_COPIED_BYTES and not has_memory_limit():
        return True
    return not fits_in_memory(n_bytes + min(n_bytes, WORKING_BYTES))


def _streamed(whole: Residualised, size: int) -> Residualised:
    reader = ColumnReader(whole.study.mediators)
    fits, basis = whole.mediator_fits, whole.terms.basis
    matrix = Streamed(
        key=jax.device_put(register(reader)),
        inverse_scales=jax.device_put(pad(1 / np.asarray(fits.scale), size)),
        projections=jax.device_put(pad(np.asarray(fits.projections).T, size, len(basis))),
        root_weights=jax.device_put(whole.root_weights),
        basis=basis,
        raw_dtype=whole.study.mediators.dtype.name,
        has_samples_first=reader.has_samples_first,
    )
    return whole._replace(matrix=matrix, reader=reader)


def for_many_passes(study: Study) -> Residualised:
    """Stored or, where that would take too much memory, streamed."""
    size = padded_columns(study.n_mediators)
    n_bytes = 4 * size * padded_rows(study.n_samples)
    if _should_stream(study, n_bytes):
        require_memory(min(n_bytes, LEAST_STREAMING_BYTES), "The analysis")
        return _streamed(residualise_study(study, None), size)
    return residualise_study(study)


def for_estimation(study: Study) -> Residualised:
    """Few mediators are kept in float64, so that their fit equals any other package's."""
    return (
        residualise_study(study, np.float64) if has_few_mediators(study) else for_many_passes(study)
    )


def _build_block(whole: Residualised, columns: np.ndarray, width: int) -> np.ndarray:
    """Return the (N, `width`) input of `marginal_fits`, from (n, B) raw `columns` on the host."""
    (n, used), sampling = columns.shape, whole.study.sampling
    block = np.zeros((whole.terms.basis.shape[1], width))
    # Any value of a column removes its offset, and one is cheaper than the mean.
    np.subtract(columns, columns[0], out=block[:n, :used], dtype=np.float64)
    if sampling.strata is not None:
        block[:n] = _compared(whole.study, block[:n])
    if sampling.population_weights is not None:
        block[:n] *= whole.root_weights[:, None]
    return block


def _open_block_reader(whole: Residualised, width: int) -> Callable[[int], Array | np.ndarray]:
    """Return a function from a first column to the input of `marginal_fits` for `width` columns."""
    mediators = whole.study.mediators
    if whole.study.sampling.strata is None and (uploaded := take_upload(mediators)) is not None:
        shape = (whole.terms.basis.shape[1], width)
        return partial(marginal.slice_columns, uploaded, whole.root_weights, shape=shape)
    pages = Pages(mediators)

    def read_block(start: int) -> np.ndarray:
        block = _build_block(whole, mediators[:, start : start + width], width)
        pages.used(len(mediators) * width)
        if start + width >= mediators.shape[1]:
            pages.release()
        return block

    return read_block


def _get_block_width(row_count: int, column_count: int) -> int:
    """Return a divisor of the padded `column_count`, so that no block passes the matrix's end."""
    if not on_accelerator():
        return min(column_count, BLOCK if row_count <= 2048 else BLOCK // 8)
    max_width = max(DEVICE_BLOCK_ELEMENTS // row_count, BLOCK // 8)
    return math.gcd(column_count, 1 << max_width.bit_length() - 1)


def with_outcome_of(study: Study, whole: Residualised) -> Residualised:
    """For a `study` that differs from that of `whole` in its outcome, if at all."""
    whole, outcome = whole._replace(study=study), np.zeros(whole.terms.basis.shape[1])
    fit = marginal.MarginalFits(np.ones(()), *np.zeros((2, len(study.exposures))))  # type: ignore[arg-type]
    if study.family == "gaussian":
        block = _build_block(whole, study.outcome[:, None], 1)
        residuals, fits = jax.device_get(
            marginal.marginal_fits(block, whole.terms, whole.slopes, None, dtype="float64")
        )
        outcome, fit = np.asarray(residuals)[0], jax.tree.map(lambda a: a[..., 0], fits)
    elif study.family == "poisson":
        whole = whole._replace(dispersion=plain_dispersion(study, whole.terms, whole.root_weights))
    return whole._replace(outcome=jax.device_put(outcome), outcome_fit=fit)


def residualise_study(
    study: Study, dtype: DTypeLike | None = np.float32, *, with_links: bool = False
) -> Residualised:
    """Work in float64, a block of columns at a time, and store the residuals as `dtype`.

    Without a `dtype` only the fits are kept, and the matrix is empty.
    """
    (n, p), weights = study.mediators.shape, study.sampling.population_weights
    n_padded, p_padded = padded_rows(n), padded_columns(p)
    width = _get_block_width(n_padded, p_padded)
    stored_rows, stored = 0 if dtype is None else p_padded, np.dtype(dtype or np.float32)
    if not on_accelerator():
        needed = n_padded * stored_rows * stored.itemsize
        require_memory(needed + WORKING_BYTES * (needed > WORKING_BYTES), "The analysis")
    root_weights = np.ones(n) if weights is None else np.sqrt(weights)
    terms, slopes = _factorise(study, root_weights)
    bare = Residualised(study, None, None, terms, slopes, None, None, root_weights)  # type: ignore[arg-type]
    # The blocks need the outcome only for links, so otherwise the two kernels compile together.
    whole = with_outcome_of(study, bare) if with_links else bare
    matrix = marginal.empty_rows(shape=(stored_rows, n_padded), dtype=stored.name)
    read_block, matrix_lock = _open_block_reader(whole, width), threading.Lock()

    def fit_block(start: int) -> marginal.MarginalFits:
        nonlocal matrix
        residuals, fits = marginal.marginal_fits(
            read_block(start), terms, slopes, whole.outcome, dtype=stored.name
        )
        # Waiting for the fits keeps blocks from piling up in the device's queue.
        fits = jax.device_get(fits)
        if stored_rows:
            with matrix_lock:
                matrix = marginal.write_rows(matrix, residuals, start)
        return fits

    tasks = (partial(fit_block, start) for start in range(0, p, width))
    fit_outcome = (lambda: whole) if with_links else partial(with_outcome_of, study, bare)
    with_outcome, *blocks = run_concurrently(fit_outcome, *tasks)
    fits = jax.tree.map(lambda *parts: np.concatenate(parts, -1)[..., :p], *blocks)
    return with_outcome._replace(matrix=matrix, mediator_fits=fits)
