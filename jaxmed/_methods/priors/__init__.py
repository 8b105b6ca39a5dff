"""Four priors that share their Gibbs sweeps."""
