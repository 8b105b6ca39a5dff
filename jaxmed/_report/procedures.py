"""What each method did in one run, from its recorded settings and rules."""

from collections.abc import Callable

from jaxmed._report.finding_rule import is_adaptive
from jaxmed._report.recorded import (
    counted,
    diagnostic,
    family_of,
    has_interaction,
    is_pooled,
    is_split,
)
from jaxmed._results.result import Result
from jaxmed._results.scales import in_words, is_orthogonal
from jaxmed._runtime.wording import count

PENALTIES = {
    "mcp": "the minimax concave penalty (Zhang, 2010)",
    "scad": "the SCAD penalty",
    "lasso": "the lasso penalty",
}
TESTS = {
    "joint": "the larger of the p-values of its alpha and its beta",
    "sobel": "that of Sobel's test (Sobel, 1982)",
    "quasi_bayesian": "from {n_draws:,} quasi-Bayesian draws (Imai et al., 2010)",
    "bootstrap": "from {n_draws:,} bootstrap resamples, with percentile intervals",
    "bca": "from {n_draws:,} bootstrap resamples, with BCa intervals",
}
GLOBAL_PARTS = {
    "p_strongest": "the strongest mediator",
    "p_many_weak": "many weak mediators",
    "p_indirect": "the indirect effect",
    "p_indirect_exposed": "the indirect effect in each arm",
}
WALD = "The global test was Wald's test of the indirect effect."
CORRECTIONS = {"jin_cai": "Jin and Cai's", "efron": "Efron's"}


def _test(result: Result, name: str = "joint", whose: str = "Each mediator's") -> str:
    in_either_arm = " in either arm" * has_interaction(result)
    return f"{whose} p-value was {TESTS[name].format(**result.settings)}{in_either_arm}."


def _errors(result: Result) -> str:
    is_robust = result.rules["robust"]
    return f"Standard errors were {'robust to unequal variances' if is_robust else 'classical'}."


def _mediate(result: Result) -> list[str]:
    parts = [
        text
        for name, text in GLOBAL_PARTS.items()
        if diagnostic(result, name) and not (is_pooled(result) and name == "p_many_weak")
    ]
    overall = f"The global test was that of {in_words(parts or ['the mediators'])}."
    if len(parts) > 1:
        overall = f"The global test combined tests of {in_words(parts)} (Simes, 1986)."
    return [_test(result), overall]


def split_quantile(result: Result) -> float:
    """Of PS5's p-values over its splits."""
    is_few = result.settings["n_splits"] < result.rules["least_splits_for_quantile"]
    return 0.5 if is_few else result.rules["agreeing_share"]


def _ps5(result: Result) -> list[str]:
    settings, rules = result.settings, result.rules
    partial_sums = (
        f"Partial sums of the largest contributions, in size and to the power"
        f" {settings['gamma']:g}, were compared with {settings['n_draws']:,} Monte Carlo draws, and"
        " their p-values were joined by the Cauchy combination (Liu and Xie, 2020)."
    )
    each = _test(result)
    if rules["product_test"]:
        each = "Each mediator's p-value was from Monte Carlo draws of its contribution."
    classical = [] if rules["robust"] else [_errors(result)]
    if not is_split(result):
        together = "All mediators were fitted together on all samples, without sample splitting."
        return [together, partial_sums, each, *classical]
    share = split_quantile(result)
    over_splits = "median" if share == 0.5 else f"{share:g} quantile"
    if is_adaptive(result):
        over_splits = "adaptive quantile (Meinshausen et al., 2009)"
    guard = "" if rules["plain_bic"] else " with a guard against large fits"
    sentences = [
        f"In each of {count(settings['n_splits'], 'random split')}, half of the samples picked"
        f" mediators by a regression with {PENALTIES[settings['penalty']]}, tuned by BIC{guard},"
        " and the other half estimated their betas"
        + ", adjusted for correlated mediators and leading factors" * rules["orthogonal"]
        + "."
    ]
    if twins := rules["twin_correlation"]:
        sentences.append(
            f"Two mediators that were each other's closest, with a correlation above {twins:g} in"
            " size, were picked together."
        )
    estimates = "The effects and contributions are medians over the splits."
    if rules["orthogonal"]:
        estimates = (
            "A mediator's estimates are medians over the splits that picked it, or orthogonal"
            " estimates from all samples if at most half of the splits did."
        )
    overall = f"The global p-value was the {over_splits} of the splits' p-values."
    return [*sentences, partial_sums, overall, each, estimates, *classical]


def _sampler(result: Result) -> list[str]:
    rules, draws = result.rules, result.tables["draws"]
    lengths = sorted(set(draws.groupby([*draws.index.names[:-1], "chain"]).size()))
    kept = " to ".join(f"{n:,}" for n in sorted({lengths[0], lengths[-1]}))
    converged = not any("The sampler did not converge" in text for text in result.warnings)
    sentences = [
        f"The posterior was sampled by {result.settings['n_chains']} Markov chains, with {kept}"
        f" draws kept from each. They {'met' if converged else 'did not meet'} the stopping rule,"
        f" which asks for an R-hat of at most {rules['max_r_hat']:g} and an effective sample size"
        f" of at least {rules['min_ess']} (Vehtari et al., 2021)"
        + f", and a Monte Carlo error of at most {rules['max_pip_error']:g} in every PIP"
        * ("pip" in result.mediators)
        + ".",
        "Each mediator's estimates are posterior means, with credible intervals.",
    ]
    if rules["adapts_prior"] and result.method in ("gmm", "ptg"):
        sentences.append(
            "Hyperparameters that were not given followed the study, in place of the published"
            " values."
        )
    if result.settings.get("permutation_check"):
        sentences.append("The fit was repeated with the outcome permuted, as a check.")
    return sentences


def _hima(result: Result) -> list[str]:
    penalty = PENALTIES[result.settings["penalty"] or "mcp"]
    if result.rules["orthogonal"]:
        return [
            f"Mediators were picked from all candidates, without a screen, by a regression with"
            f" {penalty}, tuned by the extended BIC.",
            _test(result),
        ]
    if family_of(result) == "cox":
        return _debiased_lasso(result)
    link = "outcome" if family_of(result) == "gaussian" else "exposure"
    return [
        f"A screen kept the {counted(result, 'n_screened')} mediators with the strongest link to"
        f" the {link}. A regression with {penalty}, tuned by BIC, picked among them, and those were"
        " refitted and tested on the same samples. Contributions use the penalised betas.",
        _test(result),
    ]


def _debiased_lasso(result: Result) -> list[str]:
    screen = (
        f"A screen kept the {counted(result, 'n_screened')} mediators with the largest products of"
        " their two marginal effects."
    )
    then = "Their betas came from a de-biased lasso, tuned by cross-validation on the same samples."
    if result.rules["orthogonal"]:
        then = "These and the outcome's predictors were picked for testing."
    return [screen, then, _test(result)]


def _hilma(result: Result) -> list[str]:
    sentences = ["A scaled lasso's estimate of the indirect effect was de-biased."]
    if result.rules["orthogonal"]:
        return [
            *sentences,
            "It is reported apart, and the global test was Wald's test of the orthogonal estimate.",
        ]
    return [*sentences, *["No direct effect was assumed."] * result.settings["complete"], WALD]


def _guo(result: Result) -> list[str]:
    picked = f"Mediators were picked by one step of {PENALTIES['scad']}, tuned by the HBIC."
    then = _test(result) if result.rules["orthogonal"] else "They were refitted by least squares."
    return [picked, then, WALD]


def _pathway_lasso(result: Result) -> list[str]:
    halvings = count(result.settings["n_splits"], "random halving")
    is_tuned = result.tables["path"].index.get_level_values(-1).nunique() > 1
    how = f"tuned for stability over {halvings}" if is_tuned else "of a fixed size"
    picked = f"Mediators were picked by a penalty on each product of alpha and beta, {how}."
    then = _test(result) if result.rules["orthogonal"] else "The penalty shrinks all estimates."
    return [picked, then]


def _components(result: Result, kind: str) -> list[str]:
    scaled = "standardised" if result.rules["standardise"] else "unscaled"
    sentences = [
        f"The {scaled} mediators were reduced to {counted(result, 'n_components')} {kind}."
    ]
    if result.rules.get("bootstrap") or result.settings["bootstrap"]:
        sentences.append(
            f"The components' intervals came from {result.settings['n_draws']:,} bootstrap"
            " resamples."
        )
    return sentences


def _huang_pan(result: Result) -> list[str]:
    return [
        *_components(result, "principal components"),
        "The global test compared the sum of their squared contributions with"
        f" {result.settings['n_draws']:,} Monte Carlo draws.",
    ]


def _spcma(result: Result) -> list[str]:
    penalty = {"lasso": "lasso", "fused": "fused lasso"}[result.settings["penalty"]]
    return [
        *_components(result, f"sparse principal components, by the {penalty}"),
        "The global test was Wald's test of the sum of their contributions.",
    ]


def _hdmm(result: Result) -> list[str]:
    rules = result.rules
    aim = "the likelihood" if rules["objective"] == "likelihood" else "the effect through it"
    where = (
        "on a random half of the samples, and tested on the other half"
        if rules["holds_out"]
        else "and tested on the same samples, so its p-value and intervals are not valid"
    )
    return [
        f"A weighted sum of the mediators was chosen to maximise {aim} {where}.",
        _test(result, rules["test"], "Its"),
    ]


def _one_at_a_time(result: Result) -> list[str]:
    if family_of(result) is None:
        return []
    scores = ["Each beta had a score test."] * (family_of(result) != "gaussian")
    return ["Each mediator was analysed without the others.", *scores, _errors(result)]


def _floor(result: Result) -> list[str]:
    floor = "P-values had a floor that counts the mediators with one clear effect."
    return [floor] * result.rules["has_floor"]


def _hdmt(result: Result) -> list[str]:
    thresholds = in_words(f"{value:g}" for value in sorted(set(diagnostic(result, "threshold"))))
    test = (
        "The larger of each mediator's two p-values was referred to a mixture of the three nulls,"
        f" whose shares came from the p-values above {thresholds}."
    )
    return [*_one_at_a_time(result), test, *_floor(result)]


def _dact(result: Result) -> list[str]:
    correction = CORRECTIONS.get(result.rules["correction"])
    how = "without an empirical null"
    if correction and any(sd > 0 for sd in diagnostic(result, "null_sd")):
        how = f"corrected by {correction} empirical null"
    test = f"Each mediator's p-value was a weighted mean of those of the three nulls, {how}."
    return [*_one_at_a_time(result), test, *_floor(result)]


def _single(result: Result) -> list[str]:
    return [*_one_at_a_time(result), _test(result, result.rules["test"])]


def _multivariate(result: Result) -> list[str]:
    classical = [] if is_orthogonal(result) else ["Standard errors were classical."]
    return [_test(result, result.rules["test"]), WALD, *classical]


Steps = Callable[[Result], list[str]]
# Each method's name in a sentence, and its steps.
PROCEDURES: dict[str, tuple[str, Steps]] = {
    "mediate": ("jaxmed's own method, mediate", _mediate),
    "ps5": ("PS5 (Chang et al., 2024)", _ps5),
    "bslmm": ("the Bayesian sparse linear mixed model (Song et al., 2020)", _sampler),
    "gmm": ("the Gaussian mixture prior (Song et al., 2021)", _sampler),
    "ptg": ("the product-threshold Gaussian prior (Song et al., 2021)", _sampler),
    "spike_slab": ("spike-and-slab priors (compare Song et al., 2020)", _sampler),
    "horseshoe": ("horseshoe priors (Carvalho et al., 2010)", _sampler),
    "hima": ("HIMA (Zhang et al., 2016)", _hima),
    "hima2": ("HIMA2 (Perera et al., 2022)", _debiased_lasso),
    "hilma": ("HILMA (Zhou et al., 2020)", _hilma),
    "guo": ("partially penalised least squares (Guo et al., 2022)", _guo),
    "pathway_lasso": ("Pathway Lasso (Zhao and Luo, 2022)", _pathway_lasso),
    "huang_pan": ("the principal component test (Huang and Pan, 2016)", _huang_pan),
    "spcma": ("sparse principal component mediation (Zhao et al., 2020)", _spcma),
    "hdmm": ("directions of mediation (Chén et al., 2018)", _hdmm),
    "dact": ("the divide-aggregate composite-null test, DACT (Liu et al., 2022)", _dact),
    "hdmt": ("HDMT (Dai et al., 2022)", _hdmt),
    "single": ("regressions of one mediator at a time", _single),
    "multivariate": (
        "least squares on all mediators (VanderWeele and Vansteelandt, 2014)",
        _multivariate,
    ),
}


def procedure(result: Result) -> list[str]:
    """Which form of which method ran, and then its steps."""
    method, settings = result.method, result.settings
    name, steps = PROCEDURES.get(method, (method, lambda _: []))
    if (method, family_of(result)) == ("hima", "cox"):
        name = "HIMA for survival outcomes (Zhang et al., 2021)"
    if method in ("mediate", "single") or method not in PROCEDURES:
        opening = f"We used {name}."
    elif settings.get("as_published"):
        opening = f"We used {name}, in jaxmed's implementation of its published form."
    else:
        opening = f"We used jaxmed's modification of {name}, not its published form."
    if result.rules:
        return [opening, *steps(result)]
    splits = []
    if method == "ps5":
        n = settings["n_splits"]
        splits = [f"It made {count(n, 'random split')}." if n else "The samples were not split."]
    return [opening, *splits, "The saved result does not record the further rules of its run."]
