"""HILMA."""
