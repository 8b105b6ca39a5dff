"""High-dimensional causal mediation analysis on JAX."""

from importlib import metadata

import lazy_loader

# Each name in __init__.pyi is imported on first use, so that a call loads only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = metadata.version("jaxmed")
