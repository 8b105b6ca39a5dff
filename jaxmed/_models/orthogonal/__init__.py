"""The estimator of docs/mathematics.md, from which every default takes its effects."""
