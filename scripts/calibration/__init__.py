"""The cells of scripts/calibrate.py, and its tables and figures."""
