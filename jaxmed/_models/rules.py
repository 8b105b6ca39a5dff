"""The constants of the orthogonal estimator, which every result that uses it records."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EstimatorRules:
    """They stand in the order in which docs/mathematics.md uses them.

    Attributes
    ----------
    rows_per_unselected_mediator
        With so many samples or events for each, all mediators are fitted at once, which is exact.
    most_unselected_mediators
        More than these are always selected among, which is more precise.
    least_robust_df
        With fewer degrees of freedom, one sample or cluster has a leverage above 0.95.
    rows_per_robust_df
        A sum of squared normal weights times squared errors has a third of the degrees of freedom.
    edge_multiple
        A factor must exceed the Marchenko-Pastur edge by this multiple. Local correlation widens
        the bulk of the eigenvalues, and a component near it is mostly noise.
    most_factors
        Later components are local, and the neighbours stand for them.
    rows_per_control
        Factors and single neighbours each use up at most a tenth of the samples.
    rows_per_predictor
        The selected model leaves most of the samples to estimate the noise.
    events_per_predictor
        With fewer events for each predictor, a likelihood's estimates run away.
    selection_patience
        Among many real effects the first ones look weak, so forward selection goes on until it has
        lost this many times its penalty.
    clip
        In standard deviations. One shared outlier must not make two mediators neighbours.
    neighbour_fdr
        A false neighbour costs a little precision, and a missed one is a bias, so the level is
        lenient.
    search_rows
        These rows show correlations of 0.08, and a weaker one that many mediators share is a
        factor.
    notable_p
        Of very many mediators, neighbours are sought for twice as many as have a p-value below
        this.
    least_correction_share
        It is as if the true corrections had at least two thirds of their estimates' sampling
        variance.
    dense_level
        Corrections that exceed chance at this level show dense betas, and are taken in full.
    clear_alpha_fdr
        An alpha that is found at this rate always counts in the indirect effect.
    doubtful_variance
        The other alphas may add this multiple of the variance of a slope on the exposure.
    full_allowance_up_to
        With more mediators a sample, that allowance buys only the far tail, so it falls in
        proportion.
    horizon_quantile
        Later than this share of the follow-up times, few are at risk and the survival curve is
        unsteady.
    rows_per_refitted
        A group and its neighbours are refitted together if each has so many samples, which is more
        precise.
    interaction_level
        An interaction is modelled unasked at this level. A false alarm can become a false finding,
        so it takes only a part of the global test's 5%.
    """

    rows_per_unselected_mediator: int = 10
    most_unselected_mediators: int = 127
    least_robust_df: float = 0.05
    rows_per_robust_df: int = 3
    edge_multiple: float = 1.6
    most_factors: int = 64
    rows_per_control: int = 10
    rows_per_predictor: int = 4
    events_per_predictor: int = 8
    selection_patience: float = 3.0
    clip: float = 3.0
    neighbour_fdr: float = 0.25
    search_rows: int = 2048
    notable_p: float = 0.001
    least_correction_share: float = 0.4
    dense_level: float = 0.02
    clear_alpha_fdr: float = 0.1
    doubtful_variance: float = 1.5
    full_allowance_up_to: int = 10
    horizon_quantile: float = 0.9
    rows_per_refitted: int = 5
    interaction_level: float = 0.01


ESTIMATOR = EstimatorRules()
