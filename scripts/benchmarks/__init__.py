"""One module for each table of scripts/benchmark.py."""
