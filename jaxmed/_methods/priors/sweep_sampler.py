"""A prior's Gibbs step as a `Sampler`, and a study in the form that it takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmed._methods.priors import designs, sweeps
from jaxmed._methods.priors.designs import GramDesign
from jaxmed._methods.priors.sweeps import VARIANCES, Model, State, Step
from jaxmed._methods.priors.working_set import Scales, WorkingSet, select_working_set
from jaxmed._models.chains.driver import ROUND_LENGTH
from jaxmed._models.chains.mediation_draws import Round
from jaxmed._models.chains.tables import Units
from jaxmed._models.residualised import Residualised
from jaxmed._runtime.blocks import pad
from jaxmed._runtime.kernels import kernel
from jaxmed._runtime.placement import on_host


@kernel
def _scale_rows(matrix: Array, scales: Array) -> Array:
    return matrix * scales[:, None].astype(matrix.dtype)


def build_model(residualised: Residualised, units: Units) -> tuple[Model, GramDesign | None]:
    """Return the model with a `SampleDesign`, and its `GramDesign` if affordable, on the CPU."""
    study, size, fit = residualised.study, len(residualised.matrix), residualised.outcome_fit
    scales = np.asarray(residualised.mediator_fits.scale) / units.mediators
    spread = float(fit.scale) / units.outcome
    squares = residualised.exposure_squares / units.exposure**2
    others = (
        pad(np.asarray(residualised.mediator_fits.slope[0]) * scales * units.exposure, size),
        pad(squares / study.alpha_se_inflation[0] ** 2, size),
        *np.array(
            [
                fit.slope[0] * spread * units.exposure,
                squares,
                study.n_samples * scales @ scales,
                residualised.df + 1,
            ]
        ),
    )
    matrix, outcome = residualised.matrix, np.asarray(residualised.outcome) * spread
    matrix = np.asarray(matrix if (scales == 1).all() else _scale_rows(matrix, pad(scales, size)))
    with on_host():
        model = Model(designs.build_sample_design(matrix, outcome), *jax.device_put(others))
        is_affordable = designs.is_gram_affordable(matrix)
        return model, designs.build_gram_design(matrix, outcome) if is_affordable else None


@dataclass(frozen=True, eq=False)
class SweepSampler:
    """`first` has each of the prior's hyperparameters, and where it starts.

    A `gram_design` replaces `model.design` for as long as it is accurate.
    """

    step: Callable[..., Step]
    model: Model
    gram_design: GramDesign | None
    priors: Mapping[str, float]
    first: Mapping[str, float]
    first_latent: float = 0.0
    first_beta: np.ndarray | None = None
    working_set: WorkingSet | None = None
    fixed: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def hyperparameters(self) -> Sequence[str]:
        return (*self.first, *VARIANCES)

    def _start_chain(self, generator: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Coefficients are zero unless they are given, and each variance is dispersed."""
        size, first = len(self.model.slopes), np.array(list(self.first.values()))
        is_variance = np.array([not name.startswith("pi_") for name in self.first])
        beta = np.zeros(size) if self.first_beta is None else pad(self.first_beta, size)
        model, indices = jax.device_get(self.model), np.flatnonzero(beta)
        residual = model.design.target - beta[indices] @ model.design.matrix[indices]
        usual = [residual @ residual, model.mediator_squares / np.sum(model.is_mediator)]
        variances = np.append(np.divide(usual, model.n_contrasts), 1)
        return (
            beta,
            np.zeros(size),
            np.stack([beta, np.zeros(size)]) + self.first_latent,
            first * np.exp(generator.uniform(-2, 0, len(first)) * is_variance),
            variances * np.exp(generator.uniform(-1, 1, 3)),
            np.zeros(()),
            np.zeros(0),
            np.zeros(size),
        )

    def start(self, generators: Mapping[int, np.random.Generator]) -> State:
        chains = map(self._start_chain, generators.values())
        return State(*jax.device_put([np.stack(field) for field in zip(*chains, strict=True)]))

    @property
    def _active_model(self) -> Model:
        if self.gram_design is None:
            return self.model
        return self.model._replace(design=self.gram_design, working_set=self.working_set)

    def advance(self, state: State, keys: Array, n_draws: int) -> tuple[State, Round]:
        return sweeps.advance(
            self.step, self._active_model, self.priors, state, keys[:, 0], n_draws
        )

    def compile_round(self) -> None:
        """Compile the kernel of a single chain, unless there are several devices."""
        state = self.start({0: np.random.default_rng(0)})
        key_data = jax.device_put(np.zeros((1, 2), np.uint32))
        keys = jax.random.wrap_key_data(key_data, impl="threefry2x32")
        sweeps.advance.compile(
            self.step, self._active_model, self.priors, state, keys, ROUND_LENGTH
        )

    def is_settled(self, state: State) -> bool:
        return True

    def regroup(self, states: Sequence[Any]) -> tuple["SweepSampler", list[Any]]:
        """Reselect any `working_set` from the recent draws of all chains."""
        if self.working_set is None or self.gram_design is None:
            return self, list(states)
        chains = jax.tree.map(lambda *leaves: np.concatenate(leaves), *states)
        variances = chains.hyperparameters[:, 0].mean(), chains.variances[:, 0].mean()
        scales = Scales(self.priors["threshold_beta"], *variances)
        working_set = select_working_set(
            self.gram_design, chains.beta, chains.alpha, chains.nonzero_frequencies, scales
        )
        return replace(self, working_set=working_set), list(states)

    def tune(self, state: State, weight: float) -> State:
        return state

    def enlarged(self, rounds: Sequence[Round]) -> "SweepSampler | None":
        """Return a sampler without the `gram_design` if that was inaccurate in `rounds`."""
        column, sample_count = (
            self.hyperparameters.index("var_outcome"),
            float(self.model.n_contrasts),
        )
        if self.gram_design is None or all(
            self.gram_design.is_accurate(
                np.asarray(draws.beta), np.asarray(draws.hyperparameters)[..., column], sample_count
            )
            for draws in rounds
        ):
            return None
        return replace(self, gram_design=None)
