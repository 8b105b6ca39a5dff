"""From a study to BSLMM's two models on the device."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import numpy as np

from jaxmed._methods.bslmm.block_gram import LEADING_COUNT, GramLookup
from jaxmed._methods.bslmm.forward_selection import estimate_inclusion
from jaxmed._methods.bslmm.mediator_model import MediatorModel
from jaxmed._methods.bslmm.outcome_model import SCOUT_LIMIT, OutcomeModel
from jaxmed._methods.bslmm.priors import mixture_prior, variance_prior
from jaxmed._methods.bslmm.probit import Probit
from jaxmed._methods.bslmm.rotation import (
    Rotation,
    count_coordinates,
    rotate,
    rotate_with_directions,
)
from jaxmed._methods.bslmm.sampler import BslmmSampler, choose_block_size
from jaxmed._models.chains.standardised import (
    AdjustedMediators,
    adjust_mediators,
    covariate_basis,
    standardise,
)
from jaxmed._models.chains.tables import Units
from jaxmed._runtime.blocks import bucket, pad
from jaxmed._runtime.placement import on_accelerator
from jaxmed._study.design import project_out
from jaxmed._study.study import Study

# With fewer mediators, a block's Gram matrix is too cheap for a lookup to repay its slower mixing.
MIN_LOOKUP_MEDIATORS = 8 * LEADING_COUNT
# The regressors of a wide study are also kept transposed if that takes at most 64 MB.
MAX_TRANSPOSED_ELEMENTS = 2**24


def _padded_size(size: int) -> int:
    return bucket(
        size, smallest=16, steps_per_doubling=2 if size <= 128 else 8 if size <= 4096 else 16
    )


def _build_lookup(rotation: Rotation, padded_p: int) -> GramLookup:
    """The exposure is the last of the `padded_p` regressors."""
    p, exposure = len(rotation.mediators), rotation.vectors[0].astype(np.float32)
    gram = np.zeros((padded_p, padded_p), np.float32)
    gram[:p, :p] = rotation.gram
    gram[-1, :p] = gram[:p, -1] = rotation.mediators @ exposure
    gram[-1, -1] = exposure @ exposure
    return GramLookup(jax.device_put(gram), p - LEADING_COUNT)


def _pad(values: np.ndarray, *shape: int) -> jax.Array:
    return jax.device_put(pad(values, *shape))


def _mediator_model(
    mediators: AdjustedMediators,
    exposure: np.ndarray,
    se_inflation: np.ndarray,
    priors: Mapping[str, float],
) -> MediatorModel:
    n, p = mediators.raw.shape
    padded_p = _padded_size(p + 1)
    exposure = project_out(mediators.basis, exposure)
    slopes, residual_squares = mediators.slopes_on(exposure)
    excess_variance = np.maximum(se_inflation**2 - 1, 0)
    return MediatorModel(
        slopes=_pad(slopes, padded_p),
        excess_variance=_pad(excess_variance, padded_p) if excess_variance.any() else 0.0,
        is_mediator=_pad(np.ones(p, bool), padded_p),
        exposure_squares=float(exposure @ exposure),
        residual_squares=float(residual_squares.sum()),
        residual_dof=float(p * (n - mediators.basis.shape[1] - 1)),
        mixture=mixture_prior(priors, "alpha"),
        noise=variance_prior(priors, "mediator"),
    )


@dataclass(frozen=True, eq=False)
class SamplerInputs:
    """Everything that the samplers of `v` outcomes need, except the rotation that they share.

    Attributes
    ----------
    mediators : adjusted for the outcome model's covariates.
    vectors : (1 + v, n) the exposure and the outcomes, adjusted likewise.
    binary_outcomes : (v, n) before adjustment, or None if the outcome is continuous.
    has_gram_lookup : whether the outcome model gets a `GramLookup`.
    """

    mediators: AdjustedMediators
    vectors: np.ndarray
    binary_outcomes: np.ndarray | None
    has_gram_lookup: bool
    mediator_model: MediatorModel
    priors: Mapping[str, float]
    units: Units

    @property
    def padded_shape(self) -> tuple[int, int]:
        """Of the regressors. A binary outcome can have another number of coordinates."""
        coordinate_count = count_coordinates(self.mediators, len(self.vectors))
        return len(self.mediator_model.slopes), _padded_size(coordinate_count)

    def estimate_inclusions(self) -> list[np.ndarray]:
        """Return the `estimate_inclusion` (p,) of each outcome."""
        exposure, *outcomes = self.vectors
        return [estimate_inclusion(self.mediators, exposure, one, SCOUT_LIMIT) for one in outcomes]

    def _build_outcome_model(self, regressors: np.ndarray, eigenvalues: np.ndarray) -> OutcomeModel:
        """From padded `regressors`, with an outcome of zeros."""
        (n, q), padded_r = self.mediators.basis.shape, regressors.shape[1]
        is_wide_on_cpu = n <= self.mediators.raw.shape[1] and not on_accelerator()
        has_transposed = is_wide_on_cpu and regressors.size <= MAX_TRANSPOSED_ELEMENTS
        return OutcomeModel(
            regressors=jax.device_put(regressors),
            outcome=jax.device_put(np.zeros(padded_r)),
            eigenvalues=_pad(eigenvalues, padded_r),
            is_mediator=self.mediator_model.is_mediator,
            dof=float(n - q if self.binary_outcomes is None else n),
            mixture=mixture_prior(self.priors, "beta"),
            noise=variance_prior(self.priors, "outcome"),
            direct=variance_prior(self.priors, "direct"),
            transposed=jax.device_put(regressors.T.copy()) if has_transposed else None,
        )

    def _build_rotated_model(self, rotation: Rotation, padded_r: int) -> OutcomeModel:
        regressors = pad(rotation.mediators, self.padded_shape[0], padded_r)
        regressors[-1, : len(rotation.eigenvalues)] = rotation.vectors[0]
        return self._build_outcome_model(regressors, rotation.eigenvalues)

    def _build_continuous_models(self) -> list[OutcomeModel]:
        rotation, padded_r = rotate(self.mediators, self.vectors), self.padded_shape[1]
        model = self._build_rotated_model(rotation, padded_r)
        if self.has_gram_lookup:
            model = model._replace(lookup=_build_lookup(rotation, self.padded_shape[0]))
        return [model._replace(outcome=_pad(outcome, padded_r)) for outcome in rotation.vectors[1:]]

    def _build_probit_models(self, outcomes: np.ndarray) -> list[OutcomeModel]:
        rotation, axes = rotate_with_directions(self.mediators, self.vectors[0])
        n, q = self.mediators.basis.shape
        padded_n, padded_r = _padded_size(n), _padded_size(len(axes) + 1)
        model = self._build_rotated_model(rotation, padded_r)
        directions = _pad(axes.astype(np.float32), padded_r, padded_n)
        covariates = _pad(self.mediators.basis.T, q, padded_n)
        return [
            model._replace(probit=Probit(_pad(2 * cases - 1, padded_n), directions, covariates))
            for cases in outcomes
        ]

    def build_outcome_models(self) -> list[OutcomeModel]:
        """Rotate the mediators, and return a model for each outcome."""
        if self.binary_outcomes is None:
            return self._build_continuous_models()
        return self._build_probit_models(self.binary_outcomes)

    def build_placeholder_model(self) -> OutcomeModel:
        """Return a model of zeros, with the shapes of that of a continuous outcome."""
        model = self._build_outcome_model(np.zeros(self.padded_shape, np.float32), np.ones(1))
        if not self.has_gram_lookup:
            return model
        gram = np.zeros((self.padded_shape[0],) * 2, np.float32)
        return model._replace(lookup=GramLookup(jax.device_put(gram), 0))

    def build_sampler(self, model: OutcomeModel, inclusion: np.ndarray) -> BslmmSampler:
        """From one outcome's model and its `estimate_inclusion`."""
        chances, block_size = (
            pad(inclusion, self.padded_shape[0]),
            choose_first_block_size(inclusion),
        )
        return BslmmSampler(model, self.mediator_model, len(inclusion), chances, block_size)


def choose_first_block_size(inclusion: np.ndarray) -> int:
    """Return the block size for the mediators that `estimate_inclusion` selected."""
    return choose_block_size(int((inclusion == 1).sum()))


def prepare_inputs(
    study: Study, priors: Mapping[str, float], permutation: np.ndarray | None = None
) -> SamplerInputs:
    """For the outcome and, given a `permutation` (n,), also for the permuted outcome."""
    exposure, exposure_unit = standardise(study.exposure)
    is_binary = study.family == "binomial"
    outcome, outcome_unit = (study.outcome, 1.0) if is_binary else standardise(study.outcome)
    outcomes = np.array([outcome] if permutation is None else [outcome, outcome[permutation]])
    mediators = responses = adjust_mediators(study.mediators, covariate_basis(study.covariates))
    if study.mediator_covariates is not study.covariates:
        responses = adjust_mediators(study.mediators, covariate_basis(study.mediator_covariates))
    vectors = project_out(mediators.basis, np.vstack([exposure, outcomes]).T).T
    return SamplerInputs(
        mediators=mediators,
        vectors=vectors,
        binary_outcomes=outcomes if is_binary else None,
        has_gram_lookup=study.n_samples > study.n_mediators >= MIN_LOOKUP_MEDIATORS
        and not on_accelerator(),
        mediator_model=_mediator_model(responses, exposure, study.alpha_se_inflation[0], priors),
        priors=priors,
        units=Units(float(exposure_unit), float(outcome_unit), mediators.deviations),
    )
