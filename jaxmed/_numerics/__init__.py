"""Numerical methods that know nothing of studies."""
