"""Geweke's test of each prior's sampler, on independent replicates, as for BSLMM."""

from functools import partial
from itertools import product

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxmed._methods.priors import configuration, designs, ptg_working_set, sweeps
from jaxmed._methods.priors.ptg_latent import Intervals, draw_latent, screen_central_interval
from jaxmed._methods.priors.sweeps import Evidence
from jaxmed._methods.priors.working_set import PairList, WorkingSet
from jaxmed._models.chains.mediation_draws import GROUPS
from jaxmed._runtime.devices import map_lanes
from jaxmed._runtime.placement import full_precision

pytestmark = pytest.mark.slow
R, STEPS, P, WINDOWS, WIDTH, ROWS, SQUARES = 6000, 5, 5, 2, 3, 5, 3.0
# Some statistic of a correct sampler passes this in about 1 of 5,000 runs.
Z_LIMIT = 4.5
SHAPE, SCALE = 3.0, 2.0
SETTINGS = {
    **{f"{name}_shape": SHAPE for name in (*sweeps.VARIANCES, "var_beta", "var_alpha")},
    **{f"{name}_scale": SCALE for name in (*sweeps.VARIANCES, "var_beta", "var_alpha")},
    **{f"count_{group}": 1.0 + index for index, group in enumerate(GROUPS)},
    **{"nu": 5.0, "psi_beta": 3.0, "psi_alpha": 2.0},
    **{"threshold_beta": 1.0, "threshold_alpha": 1.2, "threshold_product": 0.4},
}


def variances(rng, count):
    return SCALE / rng.gamma(SHAPE, size=(R, count))


def spike_slab(rng, noise):
    hyper = np.hstack([variances(rng, 2), P ** -rng.uniform(size=(R, 2))])
    included = rng.uniform(size=(R, 2, P)) < hyper[:, 2:, None]
    return (
        rng.normal(0, np.sqrt(hyper[:, :2, None]), (R, 2, P)) * included,
        np.ones((R, 2, P)),
        hyper,
    )


def gmm(rng, noise):
    psi, nu = np.array([3.0, 2.0]), 5.0
    covariance = stats.invwishart(nu, np.diag(psi)).rvs(R, random_state=rng)
    alone, shares = psi / 2 / rng.gamma((nu - 1) / 2, size=(R, 2)), rng.dirichlet([1, 2, 3, 4], R)
    group = np.sum(rng.uniform(size=(R, 1, P)) > shares.cumsum(axis=1)[..., None], axis=1)[:, None]
    normals = rng.normal(size=(R, 2, P))
    paths = np.linalg.cholesky(covariance) @ normals * (group == 0)
    paths += np.sqrt(alone)[..., None] * normals * (group == [[2], [1]])
    return (
        paths,
        np.ones((R, 2, P)),
        np.hstack([covariance.reshape(R, 4)[:, [0, 1, 3]], alone, shares]),
    )


def ptg(rng, noise):
    hyper = variances(rng, 2)
    latent = rng.normal(0, np.sqrt(hyper[..., None]), (R, 2, P))
    together = np.abs(latent.prod(axis=1, keepdims=True)) >= 0.4
    return latent * (together | (np.abs(latent) >= [[1.0], [1.2]])), latent, hyper


def horseshoe(rng, noise):
    hyper, local = np.abs(rng.standard_cauchy((R, 2))), rng.standard_cauchy((R, 2, P))
    sd = np.sqrt(noise[:, :2, None]) * hyper[..., None] * np.abs(local)
    return rng.normal(0, sd), local**2, hyper


def padded(values, fill=0.0):
    return np.concatenate([values, np.full((*values.shape[:-1], 1), fill)], axis=-1)


def build_design(rows, outcome, uses_gram):
    if not uses_gram:
        windows = rows.reshape(R, WINDOWS, WIDTH, ROWS)
        return designs.SampleDesign(rows, outcome, windows @ windows.mT)
    gram = rows @ rows.mT
    diagonal = np.diagonal(gram, axis1=1, axis2=2).astype(float)
    return designs.GramDesign(gram, np.matvec(rows, outcome), diagonal, np.vecdot(outcome, outcome))


def build_working_set(rows):
    """Three mediators and the padding, with two pairs that share a mediator, and two rare pairs."""
    indices = np.array([3, 0, 1, P])
    pairs = PairList(np.uint32([[0, 1], [1, 2], [0, 0]]), np.uint32(2))
    rare_pairs = PairList(np.uint32([[2, 4], [0, 2], [0, 0]]), np.uint32(2))
    shared = WorkingSet(indices, None, np.zeros(4), pairs, rare_pairs, np.uint32(2))
    working_set = jax.tree.map(lambda array: np.repeat([array], R, axis=0), shared)
    return working_set._replace(gram=rows[:, indices] @ rows[:, indices].mT)


def draw_everything(prior, uses_gram):
    """Parameters from the prior, and then the statistics that the data enter by."""
    rng = np.random.default_rng(1)
    noise = variances(rng, 3)
    paths, latent, hyper = prior(rng, noise)
    (beta, alpha), (outcome_sd, mediator_sd, direct_sd) = np.moveaxis(paths, 1, 0), np.sqrt(noise.T)
    direct, rows = rng.normal(0, direct_sd), rng.normal(0, mediator_sd[:, None, None], (R, P, ROWS))
    slopes = rng.normal(alpha, mediator_sd[:, None] / np.sqrt(SQUARES))
    residual = rng.normal(0, outcome_sd[:, None], (R, ROWS))
    outcome = np.einsum("rp,rpn->rn", beta, rows) + residual
    matrix = np.pad(rows, ((0, 0), (0, 1), (0, 0))).astype(np.float32)
    model = sweeps.Model(
        design=build_design(matrix, outcome, uses_gram),
        working_set=build_working_set(matrix) if uses_gram else None,
        slopes=padded(slopes),
        precisions=padded(np.full((R, P), SQUARES)),
        total=rng.normal(direct + np.sum(slopes * beta, axis=1), outcome_sd / np.sqrt(SQUARES)),
        exposure_squares=np.full(R, SQUARES),
        mediator_squares=np.sum(rows**2, axis=(1, 2)),
        n_contrasts=np.full(R, ROWS + 1.0),
    )
    return model, sweeps.State(
        padded(beta),
        padded(alpha),
        padded(latent, 1.0),
        hyper,
        noise,
        direct,
        np.matvec(matrix, residual) if uses_gram else residual,
        padded(np.zeros((R, P))),
    )


def statistics(state):
    """Bounded, since some priors have no moments."""
    beta, alpha = np.tanh(state.beta[:, :P]), np.tanh(state.alpha[:, :P])
    scalars = np.arcsinh(
        3 * np.hstack([state.hyperparameters, state.variances, state.direct[:, None]])
    )
    sizes = [beta**2, alpha**2, (beta * alpha) ** 2, beta * alpha]
    summed = np.column_stack([size.sum(axis=1) for size in sizes])
    mixed = special.expit(scalars)[:, :, None] * summed[:, None]
    return np.hstack([*sizes, summed, scalars, scalars**2, mixed.reshape(R, -1)])


def largest_drift(prior, settings, uses_gram=True):
    model, state = draw_everything(prior, uses_gram)
    step = partial(getattr(configuration, prior.__name__).step, priors=settings)

    def run(key, model, state):
        def iterate(state, key):
            return step(key, model, state=state).state, None

        return jax.lax.scan(iterate, state, jax.random.split(key, STEPS))[0]

    with full_precision():
        run_all = jax.jit(partial(map_lanes, run, lockstep=False))
        after = jax.device_get(run_all(jax.random.split(jax.random.key(0), R), model, state))
    change = statistics(after) - statistics(state)
    assert (change != 0).mean(axis=0).min() > 0.05, "a quantity hardly moves"
    return np.abs(change.mean(axis=0) / change.std(axis=0) * np.sqrt(R)).max()


@pytest.mark.parametrize(
    ("prior", "uses_gram"),
    [(spike_slab, True), (gmm, True), *product([ptg, horseshoe], [True, False])],
)
def test_the_sampler_keeps_the_joint_distribution(prior, uses_gram):
    assert largest_drift(prior, SETTINGS, uses_gram) < Z_LIMIT


def test_the_test_sees_a_sampler_of_another_model():
    assert largest_drift(ptg, SETTINGS | {"threshold_product": 0.6}) > Z_LIMIT


@pytest.mark.parametrize("name", ["_flip_pair", "_flip_single", "_reflect"])
def test_a_working_set_update_keeps_the_distribution_of_a_pair(name):
    """The Gibbs updates of a full step would dilute a wrong acceptance ratio."""
    rng, count = np.random.default_rng(0), 2_000_000
    gram, products = np.array([[3.0, 2.0], [2.0, 5.0]]), np.array([2.0, -1.6])
    slopes, total = np.array([0.9, 0.5]), 0.4
    # The error variance is 2, and the total effect has a precision of 1/2.
    precision, linear = (gram + np.outer(slopes, slopes)) / 2, (products + total * slopes) / 2
    lower, upper, log_factors = np.array([[0.7, 0.5], [1.1, 0.9], [0.6, -0.8]])

    def apply_threshold(latent):
        return latent * (np.abs(latent) >= lower)

    # Exact draws by rejection from the prior.
    latent = rng.normal(0, np.sqrt(0.8), (count, 2))
    beta = apply_threshold(latent)
    log_ratio = beta @ linear - np.vecdot(beta @ precision, beta) / 2
    log_ratio += (np.abs(latent) >= upper) @ log_factors
    before = beta[np.log(rng.uniform(size=count)) < log_ratio - log_ratio.max()]
    design = designs.GramDesign(gram, products, np.diag(gram), None)
    model = sweeps.Model(design, slopes, np.ones(2), total, 2.0, None, None)
    state = sweeps.State(*[None] * 3, np.array([0.8]), np.array([2.0, 1.0, 1.0]), *[None] * 3)

    def update(model, intervals, pairs, beta, exponentials):
        target = ptg_working_set._build_target(model, state, intervals)
        initial = ptg_working_set._LoopState(beta, products - beta @ gram, total - beta @ slopes)
        arguments = (target, pairs) if name == "_flip_pair" else (target,)
        return getattr(ptg_working_set, name)(*arguments, exponentials, np.uint32(0), initial).beta

    with full_precision():
        constants = model, Intervals(lower, upper, 0, 0, log_factors), np.uint32([[0, 1]])
        update_all = jax.jit(jax.vmap(update, (None, None, None, 0, 0)))
        after = np.asarray(
            update_all(*constants, before, rng.exponential(size=(len(before), 3, 2)))
        )

    def compute_statistics(beta):
        first, product = beta[:, 0], beta.prod(axis=1)
        return np.column_stack([first, first**2, np.abs(first) >= upper[0], product, product**2])

    change = compute_statistics(after) - compute_statistics(before)
    assert np.mean(after[:, 0] != before[:, 0]) > 0.05
    assert np.abs(stats.ttest_1samp(change, 0).statistic).max() < Z_LIMIT


def test_ptg_group_probabilities_are_unbiased():
    """They include the averages over the working set's sweeps."""
    model, state = draw_everything(ptg, uses_gram=True)

    def compute_errors(key, model, state):
        probabilities = configuration.ptg.step(key, model, SETTINGS, state).probabilities
        groups = sweeps.group_of(state.beta != 0, state.alpha != 0)
        return probabilities - jax.nn.one_hot(groups, len(GROUPS), axis=0)

    with full_precision():
        run_all = jax.jit(partial(map_lanes, compute_errors, lockstep=False))
        errors = np.asarray(run_all(jax.random.split(jax.random.key(0), R), model, state))
    assert np.abs(stats.ttest_1samp(errors[..., :P], 0).statistic).max() < Z_LIMIT


def test_screening_skips_only_draws_from_the_central_interval():
    rng, count = np.random.default_rng(0), 100_000
    precision, variance, lower = np.exp(rng.normal([[2], [-1], [0]], 1, (3, count)))
    upper, uniforms = lower * rng.uniform(1, 2, count), rng.uniform(size=(2, count))
    intervals = Intervals(lower, upper, 0, 0, rng.normal(0, 2, count))
    with full_precision():
        bound, expected = jax.jit(screen_central_interval)(precision, intervals, variance, uniforms)
        linear = bound * rng.choice([-1, 1], count)
        actual = jax.jit(draw_latent)(Evidence(precision, linear), intervals, variance, uniforms)
    is_skipped = np.asarray(bound) > 0
    assert is_skipped.mean() > 0.5
    np.testing.assert_allclose(
        np.asarray(actual.value)[is_skipped], np.asarray(expected)[is_skipped], atol=1e-9
    )


def test_latent_draws_match_truncated_normals_in_far_tails():
    """The intervals are up to hundreds of standard deviations from the posterior mean."""
    rng, count = np.random.default_rng(0), 20_000
    precision, variance, lower = np.exp(rng.normal([[5], [-1], [-1]], 1.5, (3, count)))
    upper, uniforms = lower * rng.uniform(1.01, 2, count), rng.uniform(size=(2, count))
    # An excluded interval forces draws into the tails of the others.
    exclusions = np.where(np.arange(3)[:, None] == rng.integers(4, size=count), -np.inf, 0)
    evidence = Evidence(precision, precision * lower * rng.normal(0, 1.5, count))
    with full_precision():
        intervals = Intervals(lower, upper, *exclusions)
        actual = jax.device_get(jax.jit(draw_latent)(evidence, intervals, variance, uniforms))
        mean, sd = map(np.asarray, evidence.posterior(variance))
        log_bayes_factor = np.asarray(evidence.log_bayes_factor(variance))
    infinity, is_outside = np.full(count, np.inf), np.arange(5)[:, None] > 0
    bounds = np.array(
        [[-lower, -upper, lower, -infinity, upper], [lower, -lower, upper, -upper, infinity]]
    )
    means, sds = np.where(is_outside, mean, 0), np.where(is_outside, sd, np.sqrt(variance))
    low, high = (bounds - means) / sds
    points = np.clip(0, low, high)
    log_masses = stats.norm.logpdf(points) - stats.truncnorm.logpdf(points, low, high)
    log_weights = log_masses + is_outside * log_bayes_factor + exclusions[[0, 1, 1, 2, 2]]
    cumulative = special.softmax(log_weights, axis=0).cumsum(axis=0)
    # Beyond 30 standard deviations, the exponential approximation of a tail errs by 1 / 30^2.
    np.testing.assert_allclose(actual.nonzero_probability, 1 - cumulative[0], atol=5e-4)
    np.testing.assert_allclose(actual.product_probability, 1 - cumulative[2], atol=5e-4)
    selected = (uniforms[0] > cumulative).sum(axis=0), np.arange(count)
    assert np.mean(np.abs(points[selected]) > 30) > 0.01
    z = (actual.value - means[selected]) / sds[selected]
    quantiles = stats.truncnorm.cdf(z, low[selected], high[selected])
    assert stats.kstest(quantiles, "uniform").pvalue > 1e-3
