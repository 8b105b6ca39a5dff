"""The device of BSLMM's chains, their default number, and the work that overlaps the rotation."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from jaxmed._methods.bslmm.models import SamplerInputs, choose_first_block_size
from jaxmed._methods.bslmm.sampler import BslmmSampler
from jaxmed._models.chains.driver import Run, compile_kernels
from jaxmed._runtime.background import MAX_CPU_COUNT
from jaxmed._runtime.batching import cpu_count, run_concurrently
from jaxmed._runtime.hosts import host_count
from jaxmed._runtime.placement import local_devices, loops_on_accelerator, on_accelerator, on_host

# With fewer, a core finishes an iteration before a GPU has launched its kernels.
LEAST_COORDINATES_FOR_GPU = 2000
CPU_CHAIN_COUNT, GPU_CHAIN_COUNT = 4, 16
# A chain holds about 5 kB for each mediator, so this product of the two counts takes 2.5 GB.
MAX_CHAIN_MEDIATORS = 500_000
# With over `MAX_CPU_COUNT` cores, a rotation of this size gains more from BLAS's threads than from
# overlapping.
MIN_THREADED_SIZE = 4000
# Larger regressors are not duplicated by a placeholder: compilation is a small part of their fit.
MAX_PLACEHOLDER_ELEMENTS = 2**27

_compiled_signatures: set[tuple[Any, ...]] = set()


def _is_on_accelerator(inputs: SamplerInputs) -> bool:
    return loops_on_accelerator(pays=inputs.padded_shape[1] >= LEAST_COORDINATES_FOR_GPU)


def select_chain_device(inputs: SamplerInputs) -> AbstractContextManager[None]:
    """Return the scope in which the chains run."""
    return nullcontext() if _is_on_accelerator(inputs) else on_host()


def choose_chain_count(inputs: SamplerInputs, run: Run) -> int:
    """Return the default `n_chains`. A checkpoint must be able to resume on any device."""
    if run.checkpoint.path is not None or not _is_on_accelerator(inputs):
        return CPU_CHAIN_COUNT
    multiple = MAX_CHAIN_MEDIATORS // (inputs.padded_shape[0] * CPU_CHAIN_COUNT)
    return min(GPU_CHAIN_COUNT, CPU_CHAIN_COUNT * max(1, multiple))


def _compile_sampler(inputs: SamplerInputs, inclusion: np.ndarray, n_chains: int) -> None:
    """Compile the chains' kernels, unless this process has done so for the same shapes."""
    is_too_large = math.prod(inputs.padded_shape) > MAX_PLACEHOLDER_ELEMENTS
    if is_too_large or inputs.binary_outcomes is not None or host_count() > 1:
        return
    with select_chain_device(inputs):
        signature = (
            inputs.padded_shape,
            inputs.has_gram_lookup,
            np.shape(inputs.mediator_model.excess_variance),
            choose_first_block_size(inclusion),
            n_chains,
            *local_devices(),
        )
        if signature not in _compiled_signatures:
            placeholder = inputs.build_sampler(inputs.build_placeholder_model(), inclusion)
            compile_kernels(replace(placeholder, is_draw_complete=True), len(inclusion), n_chains)
            _compiled_signatures.add(signature)


def build_samplers_concurrently[Output](
    inputs: SamplerInputs, n_chains: int, other_task: Callable[[], Output]
) -> tuple[list[BslmmSampler], Output]:
    """Return the samplers of `inputs`, and the output of `other_task`, whose errors come first."""

    def select_and_compile() -> list[np.ndarray]:
        inclusions = inputs.estimate_inclusions()
        _compile_sampler(inputs, inclusions[0], n_chains)
        return inclusions

    is_large = min(inputs.mediators.raw.shape) >= MIN_THREADED_SIZE
    if is_large and cpu_count() > MAX_CPU_COUNT and not on_accelerator():
        output, inclusions = run_concurrently(other_task, select_and_compile)
        models = inputs.build_outcome_models()
    else:
        output, models, inclusions = run_concurrently(
            other_task, inputs.build_outcome_models, select_and_compile
        )
    return list(map(inputs.build_sampler, models, inclusions)), output
