import os

import pytest

from jaxmed._runtime.placement import on_host
from jaxmed._runtime.scope import analysis_scope

# Compilation is most of the tests' CPU time. These flags shorten it, and change only rounding.
FAST_COMPILATION_FLAGS = (
    "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
)


@pytest.fixture
def precision():
    """For tests that call kernels directly. Public calls must enter this scope themselves."""
    with analysis_scope(0), on_host():
        yield


def pytest_addoption(parser):
    parser.addoption(
        "--rewrite-stored-results", action="store_true", help="after an intended change"
    )
    parser.addoption(
        "--extended",
        action="store_true",
        help="also run the tests marked 'extended', and compile with XLA's default flags",
    )


def pytest_configure(config):
    """The test processes share their compiled code, and leave the user's own alone."""
    os.environ["XDG_CACHE_HOME"] = str(config.rootpath / ".pytest_cache" / "user")
    if not config.getoption("--extended"):
        os.environ.setdefault("XLA_FLAGS", FAST_COMPILATION_FLAGS)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--extended"):
        extended_items = [item for item in items if item.get_closest_marker("extended")]
        config.hook.pytest_deselected(items=extended_items)
        items[:] = [item for item in items if item not in extended_items]
