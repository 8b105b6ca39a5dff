"""Precision, keys, batching and progress: how kernels are run."""
