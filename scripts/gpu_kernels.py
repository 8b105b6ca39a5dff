"""Compile the GPU form for a card that is not there, and count its launches and synchronisations.

    python scripts/gpu_kernels.py h100_sxm.txtpb [ps5] [bslmm] [--splits 512] [--memory 80]

The file describes the card, and comes with XLA's source (xla/backends/gpu/target_config/specs). The
script needs JAX 0.12 or later with its CUDA build. The CPU plays the card's part, which gives the
trips of every loop. A loop without a fixed length waits for the host on each trip, as does each
branch and each call. A library call counts as one launch, though it may make several.
The time outside the kernels is that of a second call, in one thread, in which each kernel returns
its recorded output at once. The copy that stands for the upload is timed apart.
"""

import argparse
import re
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
import pandas as pd
from jax import lax
from jax.experimental import topologies

import jaxmed
from jaxmed import simulate
from jaxmed._methods.bslmm import scheduling
from jaxmed._models.chains.driver import ROUND_LENGTH
from jaxmed._runtime import batching, devices, kernels, placement, scope, uploads, xla

LAUNCH = re.compile(r" (fusion|custom-call|copy|sort|dynamic-update-slice)\(")
# JAX reserves this fraction of a card's memory.
RESERVED_FRACTION = 0.75
CASES = {"ps5": simulate.lung, "bslmm": simulate.methylation}


@contextmanager
def numbered_loops(on_trip: Callable[[int], None] | None) -> Iterator[None]:
    """Each loop that is traced carries its number into the compiled code, and reports its trips."""
    numbers = count()

    def numbered(loop: Callable, place: int) -> Callable:
        def run(*arguments):
            number = next(numbers)

            def body(*state):
                if on_trip:
                    jax.debug.callback(partial(on_trip, number))
                return arguments[place](*state)

            with jax.named_scope(f"loop{number}"):
                return loop(*arguments[:place], body, *arguments[place + 1 :])

        return run

    replaced = {"while_loop": numbered(lax.while_loop, 1), "fori_loop": numbered(lax.fori_loop, 2)}
    with patch.multiple(lax, **replaced):
        yield


class SerialExecutor(Executor):
    """Runs each task as it is submitted, since loops are numbered by one thread."""

    def __init__(self, worker_count: int) -> None:
        pass

    def submit(self, function, /, *arguments) -> Future:
        future = Future()
        future.set_result(function(*arguments))
        return future


class Program:
    """A kernel with one set of shapes."""

    def __init__(self, kernel: kernels.Kernel, arrays: dict, static: dict) -> None:
        self.name, self.calls, self.trips = kernel.__name__, 0, Counter()
        self.outputs = []
        self._function = partial(kernel.__wrapped__, **static)
        self._types = jax.tree.map(jax.typeof, arrays)
        with numbered_loops(lambda number: self.trips.update([number])):
            self._on_cpu = jax.jit(partial(self._function)).lower(**arrays).compile()

    def __call__(self, **arrays):
        self.calls += 1
        self.outputs.append(outputs := self._on_cpu(**arrays))
        return outputs

    def replay(self, **arrays):
        self.outputs.append(outputs := self.outputs.pop(0))
        return outputs

    def compiled_for(self, card: jax.Device) -> jax.stages.Compiled:
        def placed(kind):
            sharding = jax.sharding.make_single_device_sharding(card)
            return jax.ShapeDtypeStruct(
                kind.shape, kind.dtype, sharding=sharding, weak_type=kind.weak_type
            )

        with numbered_loops(None), placement.full_precision():
            lowered = jax.jit(partial(self._function)).lower(**jax.tree.map(placed, self._types))
            return lowered.compile(xla.NO_GPU_SEARCH)


def run_on_cpu(method: str, memory_bytes: float, **options) -> tuple[list[Program], dict]:
    """Return the programs of a call, and its seconds outside them."""
    programs, seconds, upload = {}, Counter(), uploads._upload

    def time_upload(values):
        start = time.perf_counter()
        uploaded = jax.block_until_ready(upload(values))
        seconds["upload"] += time.perf_counter() - start
        return uploaded

    def program(kernel, arrays, static):
        leaves, tree = jax.tree.flatten(arrays)
        key = (kernel, tree, *map(jax.typeof, leaves), *static.values())
        if key not in programs:
            programs[key] = Program(kernel, arrays, static)
        return programs[key]

    replacements = {
        (kernels.Kernel, "_program"): program,
        (jax, "default_backend"): lambda: "gpu",
        (scope, "LEAST_CELLS_FOR_GPU"): 0,
        (batching, "ThreadPoolExecutor"): SerialExecutor,
        (devices, "free_device_memory"): lambda: RESERVED_FRACTION * memory_bytes,
        (scheduling, "LEAST_COORDINATES_FOR_GPU"): 0,
    }
    analyse, arguments = getattr(jaxmed, method), CASES[method](0).arguments
    with ExitStack() as patches:
        for (owner, name), value in replacements.items():
            patches.enter_context(patch.object(owner, name, value))
        analyse(**arguments, progress=False, **options)
        jax.effects_barrier()
        patches.enter_context(patch.object(Program, "__call__", Program.replay))
        patches.enter_context(patch.object(uploads, "_upload", time_upload))
        start = time.perf_counter()
        analyse(**arguments, progress=False, **options)
        seconds["host"] = time.perf_counter() - start - seconds["upload"]
    return list(programs.values()), seconds


def costs(text: str, calls: int, trips: Counter) -> np.ndarray:
    """Launches and synchronisations. Of two branches, the dearer is counted."""
    bodies = dict(re.findall(r"^(?:ENTRY )?(%\S+) .*?\{\n(.*?)^\}", text, re.M | re.S))

    def of(name: str, times: int) -> np.ndarray:
        total = np.zeros(2, int)
        for line in bodies[name].splitlines():
            if loop := re.search(r" while\(.*condition=(%[\w.-]+), body=(%[\w.-]+)", line):
                if length := re.search(r'"known_trip_count":\{"n":"(\d+)"', line):
                    total += of(loop[2], times * int(length[1]))
                    continue
                made = trips[int(re.search(r"loop(\d+)\)*/while\"", line)[1])]
                total += of(loop[1], made + times) + of(loop[2], made) + [0, made + times]
            elif branches := re.search(r"branch_computations=\{(.*?)\}", line):
                each = [of(branch, times) for branch in branches[1].split(", ")]
                total += np.max(each, axis=0) + np.array([0, times])
            elif called := re.search(r" call\(.*to_apply=(%[\w.-]+)", line):
                total += of(called[1], times)
            elif LAUNCH.search(line):
                total[0] += times
        return total

    return of(re.search(r"^ENTRY (%\S+)", text, re.M)[1], calls) + np.array([0, calls])


def describe_program(program: Program, card: jax.Device) -> dict:
    compiled = program.compiled_for(card)
    launch_count, synchronisation_count = costs(compiled.as_text(), program.calls, program.trips)
    memory = compiled.memory_analysis()
    sizes = (memory.argument_size_in_bytes, memory.temp_size_in_bytes, memory.output_size_in_bytes)
    return {
        "kernel": program.name,
        "calls": program.calls,
        "trips": program.trips.total(),
        "launches": launch_count,
        "synchronisations": synchronisation_count,
        "memory (MB)": sum(sizes) // 10**6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("card", type=Path)
    parser.add_argument("methods", nargs="*", help="by default both")
    parser.add_argument("--splits", type=int, default=512)
    parser.add_argument("--memory", type=float, default=80, help="of the card, in GB")
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    warnings.simplefilter("ignore", jaxmed.JaxmedWarning)
    description = {"target_config": arguments.card.read_text(), "topology": "1x1x1"}
    card = topologies.get_topology_desc(platform="cuda", **description).devices[0]
    for method in arguments.methods or CASES:
        options = {"n_splits": arguments.splits} if method == "ps5" else {}
        programs, seconds = run_on_cpu(method, 1e9 * arguments.memory, **options)
        rows = pd.DataFrame(describe_program(program, card) for program in programs)
        rules = dict.fromkeys(rows.columns[1:], "sum") | {"memory (MB)": "max"}
        table = rows.groupby("kernel").agg(rules)
        table.loc["all"] = table.agg(rules)
        if method == "bslmm":
            n_iterations = ROUND_LENGTH * table.loc["complete_round", "calls"]
            table.loc["an iteration"] = table.loc["all"] // n_iterations
        print(f"\n{method} on {CASES[method].__name__}\n{table.to_string()}")
        print(
            "Outside the kernels: host {host:.2f} s, upload {upload:.2f} s".format_map(seconds),
            flush=True,
        )


if __name__ == "__main__":
    main()
