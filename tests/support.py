"""What tests in several folders share."""

import re
from pathlib import Path

import jax
import pytest

from jaxmed._runtime.placement import full_precision

REFERENCE = Path(__file__).parent / "reference"
REAL_DATA = Path(__file__).parents[2] / "shared" / "data"
needs_real_data = pytest.mark.skipif(
    not REAL_DATA.is_dir(), reason="the public data sets are not part of the repository"
)
# A sample-splitting method, a sampler and a penalised regression.
REPRESENTATIVE_METHODS = ("ps5", "bslmm", "hima")


def mark_extended(values, *, except_for=()):
    """Return `values` as pytest parameters, marked `extended` unless they are in `except_for`."""
    return [
        pytest.param(value, marks=() if value in except_for else pytest.mark.extended)
        for value in values
    ]


def assert_lowers_for_cuda(kernel, *args, **kwargs):
    """The jitted `kernel` lowers for CUDA, and never calls back to the host."""
    with full_precision():
        module = jax.export.export(kernel.jitted, platforms=["cuda"])(*args, **kwargs).mlir_module()
    targets = re.findall(r"custom_call @([\w.]+)", module)
    assert not [target for target in targets if "callback" in target or "lapack" in target]
    assert not re.search(r"stablehlo\.(infeed|outfeed|send|recv)\b", module)
