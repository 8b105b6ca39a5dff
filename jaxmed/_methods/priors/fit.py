"""The fit that the four priors share, from a study to its findings."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np

from jaxmed._calls.options import with_given
from jaxmed._methods.priors.configuration import CONFIGURE_FUNCTIONS, build_inverse_gamma_settings
from jaxmed._methods.priors.sweep_sampler import SweepSampler, build_model
from jaxmed._methods.priors.sweeps import VARIANCES
from jaxmed._models.chains.driver import Run, sample_posterior
from jaxmed._models.chains.mediation_draws import GROUPS
from jaxmed._models.chains.standardised import deviations
from jaxmed._models.chains.tables import Rules, Units, draw_table, posterior_findings
from jaxmed._models.columns import quantities
from jaxmed._models.orthogonal.estimator import Mediation
from jaxmed._models.residualised import residualise_study
from jaxmed._models.safeguards import shared_estimates, with_posterior_checked
from jaxmed._results.findings import Findings
from jaxmed._runtime.batching import run_concurrently
from jaxmed._runtime.placement import local_devices, on_host
from jaxmed._study.study import Study
from jaxmed.errors import InputError


def fit_prior(
    method: str,
    study: Study,
    rules: Rules,
    run: Run,
    priors: Mapping[str, float] | None,
    fdr: float | None,
    standardise: bool,
) -> Findings:
    """Sample the posterior under the prior of `method`, a key of `CONFIGURE_FUNCTIONS`."""
    residualised, units = residualise_study(study), Units(1.0, 1.0, np.ones(study.n_mediators))
    if standardise:
        errors = np.asarray(residualised.mediator_fits.scale)
        scales = errors if rules.scales_by_error else deviations(study.mediators)
        units = Units(study.exposure.std(ddof=1), study.outcome.std(ddof=1), scales)
    # Concurrent programs on several devices can deadlock.
    is_single_device = len(local_devices()) == jax.process_count() == 1

    def estimate_shared() -> Mediation | None:
        return shared_estimates(residualised, method) if rules.orthogonal else None

    def prepare_sampler() -> SweepSampler:
        model, gram_design = build_model(residualised, units)
        step, first, defaults, details = CONFIGURE_FUNCTIONS[method](residualised, units, rules)
        variance_defaults = build_inverse_gamma_settings(VARIANCES, 2.0, 1.0)
        values = with_given("priors", variance_defaults | dict(defaults), priors)
        if values.get("nu", 2) <= 1:
            raise InputError(f"priors['nu'] must be above 1, not {values['nu']:g}.")
        sampler = SweepSampler(step, model, gram_design, values, first, **details)
        with on_host():
            sampler.compile_round()
        return sampler

    if is_single_device:
        shared, sampler = run_concurrently(estimate_shared, prepare_sampler)
    else:
        shared, sampler = estimate_shared(), prepare_sampler()
    # The other priors' PIPs need confirming, so their groups get the usual test.
    groups = study.groups if method == "gmm" else None
    with on_host():
        posterior = sample_posterior(sampler, study.n_mediators, run, "Sampling", groups=groups)
    draws = draw_table(posterior, units)
    in_sds = draws["indirect"] * study.exposure.std() / study.outcome.std()
    draws["variance_explained"] = in_sds**2
    findings = posterior_findings(posterior, draws, units, rules, fdr)
    findings = replace(
        findings, tables={"draws": draws, "priors": quantities(sampler.priors), **findings.tables}
    )
    if method == "horseshoe":
        findings = _drop_group_results(findings)
    return with_posterior_checked(findings, shared, run.confidence, fdr)


def _drop_group_results(findings: Findings) -> Findings:
    """The horseshoe sets no effect to zero, so a mediator is selected by its interval."""
    shares, group_prefixes = [f"share_{group}" for group in GROUPS], ("pip", "q_value", "prob_")
    columns = {
        name: values
        for name, values in findings.mediators.items()
        if not name.startswith(group_prefixes)
    }
    lower, upper = np.asarray(columns["lower"]), np.asarray(columns["upper"])
    return replace(
        findings,
        effects={name: row for name, row in findings.effects.items() if name not in shares},
        mediators=columns | {"selected": lower * upper > 0},
        tables={**findings.tables, "draws": findings.tables["draws"].drop(columns=shares)},
    )
