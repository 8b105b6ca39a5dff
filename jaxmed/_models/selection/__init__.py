"""Selecting mediators on a penalised path, for many sets of rows at once."""
