"""Where a command runs: its device, memory and hosts; and `jaxmed doctor`."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from importlib.metadata import distributions
from typing import Any, Literal

import jax
import typer

from jaxmed._cli.options import option
from jaxmed._results.findings import versions
from jaxmed._runtime.batching import cpu_count
from jaxmed._runtime.code_cache import cache_folder
from jaxmed._runtime.hosts import join_hosts
from jaxmed._runtime.memory import available_memory, limit_memory
from jaxmed.errors import InputError

MACHINE_OPTIONS = [
    option(
        "device", Literal["cpu", "gpu"] | None, "By default a GPU, for a large study.", "Machine"
    ),
    option(
        "memory",
        str | None,
        "The most to use, such as 8GB. By default what is free.",
        "Machine",
        "SIZE",
    ),
    option(
        "slurm", bool, "Share the work among the tasks of this Slurm job.", "Machine", default=False
    ),
    option(
        "coordinator",
        str | None,
        "Without Slurm, the first host's address.",
        "Machine",
        "HOST:PORT",
    ),
    option(
        "n_hosts", int | None, "With --coordinator, how many processes share the work.", "Machine"
    ),
    option("host_index", int | None, "With --coordinator, which this one is, from 0.", "Machine"),
]


def unused_gpus() -> str:
    """Why JAX does not use the NVIDIA cards that the driver lists, or nothing."""
    if jax.default_backend() != "cpu" or not (program := shutil.which("nvidia-smi")):
        return ""
    listed = subprocess.run(
        [program, "--query-gpu=name", "--format=csv,noheader"],
        capture_output=True,
        text=True,
        check=False,
    )
    if listed.returncode:
        return "An NVIDIA driver is installed, but nvidia-smi fails. Repair the driver."
    if not listed.stdout.strip():
        return ""
    settings = {name: os.environ.get(name) for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES")}
    if not any(each.name.replace("_", "-").startswith("jax-cuda") for each in distributions()):
        reason = "JAX's CUDA build is not installed: in jaxmed's folder, pip install \".[cuda]\""
    elif hidden := [f"{name}={value!r}" for name, value in settings.items() if value is not None]:
        reason = f"{' and '.join(hidden)} may hide it"
    else:
        reason = "its CUDA build did not start. The driver may be too old for it"
    card = listed.stdout.splitlines()[0].strip()
    return f"A GPU is present ({card}), but JAX cannot use it: {reason}."


def set_up(values: Mapping[str, Any]) -> None:
    """Apply the `MACHINE_OPTIONS` among `values`, before JAX starts."""
    # JAX would take three quarters of a card that other jobs may share.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if values["device"] == "cpu":
        jax.config.update("jax_platforms", "cpu")
    limit_memory(values["memory"])
    hosts = [values[name] for name in ("coordinator", "n_hosts", "host_index")]
    if values["slurm"] or any(value is not None for value in hosts):
        join_hosts(*hosts)
    if values["device"] == "gpu" and jax.default_backend() == "cpu":
        raise InputError(
            f"{unused_gpus() or 'No GPU was found.'} Leave out --device gpu to use the CPU."
        )
    if values["device"] == "gpu":
        jax.config.update("jax_default_device", "gpu")


def doctor() -> None:
    devices = ", ".join(
        f"{device.device_kind} ({device.platform})" for device in jax.local_devices()
    )
    lines = {
        "Devices": devices,
        "Cores": cpu_count(),
        "Free memory": f"{available_memory() / 1e9:.1f} GB",
        "Compiled code": cache_folder()
        or jax.config.values["jax_compilation_cache_dir"]
        or "is not kept",
        "Versions": ", ".join(" ".join(pair) for pair in versions().items()),
    }
    typer.echo("\n".join(f"{name + ':':15}{value}" for name, value in lines.items()))
    if jax.default_backend() == "cpu":
        typer.echo(unused_gpus() or "No GPU was found.")
