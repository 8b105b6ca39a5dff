"""What the Bayesian methods share."""
