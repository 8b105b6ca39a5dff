"""Directions of mediation."""
