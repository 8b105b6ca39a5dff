"""Unpenalised outcome models with classical errors, as the published methods fit them."""
