"""Freeing compiled code before a long session has too much of it."""

import gc
from pathlib import Path

import jax

from jaxmed._runtime.kernels import forget_programs

MAPPINGS = Path("/proc/self/maps")
MAPPING_LIMIT = Path("/proc/sys/vm/max_map_count")
# Compiled code holds memory mappings, and XLA crashes at the limit. No one call needs this many.
SPARE_MAPPINGS = 12_000
# About 1.5 GB of compiled code: that of some forty studies of different shapes.
MOST_PROGRAMS = 400
_n_kept_by_others = 0


def _lacks_mappings() -> bool:
    if not (MAPPINGS.is_file() and MAPPING_LIMIT.is_file()):
        return False
    return MAPPINGS.read_bytes().count(b"\n") + SPARE_MAPPINGS > int(MAPPING_LIMIT.read_text())


def _n_programs() -> int:
    return len(jax.local_devices()[0].client.live_executables())


def make_room_for_compiled_code() -> None:
    """Between analyses. JAX compiles again whatever is needed later."""
    global _n_kept_by_others
    if _n_programs() - _n_kept_by_others > MOST_PROGRAMS or _lacks_mappings():
        forget_programs()
        jax.clear_caches()
        gc.collect()
        _n_kept_by_others = _n_programs()
