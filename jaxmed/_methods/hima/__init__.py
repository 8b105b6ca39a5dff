"""HIMA and HIMA2."""
