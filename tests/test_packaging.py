"""The requirements that pyproject.toml declares."""

import tomllib
from importlib.metadata import metadata
from pathlib import Path


def test_the_cuda_extra_installs_jax_s_cuda_13_build():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    assert project["project"]["optional-dependencies"]["cuda"] == ["jax[cuda13]"]
    assert "cuda13" in metadata("jax").get_all("Provides-Extra")
