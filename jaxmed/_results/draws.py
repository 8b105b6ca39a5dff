"""A sampler's draws in the form that ArviZ reads."""

from typing import Any

from jaxmed._results.exposures import require_one_exposure
from jaxmed._results.result import Result
from jaxmed.errors import JaxmedError


def to_arviz(result: Result) -> Any:
    """An `xarray.DataTree` whose `posterior` group has each scalar by chain and draw."""
    if "draws" not in result.tables:
        raise JaxmedError(f"{result.method} is not a sampler, so its result has no draws.")
    require_one_exposure(result)
    try:
        import xarray
    except ImportError as error:
        raise JaxmedError("Exporting draws needs xarray: pip install 'jaxmed[arviz]'.") from error
    posterior = result.tables["draws"].set_index(["chain", "draw"]).to_xarray()
    posterior.attrs["inference_library"] = "jaxmed"
    return xarray.DataTree.from_dict({"posterior": posterior})
