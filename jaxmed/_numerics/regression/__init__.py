"""Unpenalised regressions, their likelihoods and their robust variances."""
