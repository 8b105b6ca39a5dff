"""Penalised regression paths."""
