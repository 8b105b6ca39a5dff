"""Pathway Lasso."""
