"""On a machine with a GPU: time each case on the card and on the cores, and compare the answers.

    python scripts/gpu_check.py [--minutes 9] [--first 0] [--allow-cpu]

It needs no network. The cases come in order of importance, each line is printed at once, and the
check stops when the time is up. The exit status is 0 only if every case that finished agrees.
"""

import argparse
import multiprocessing
import sys
import threading
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import jax
import numpy as np
from benchmarks.harness import in_fresh_process, load, with_family, workload

import jaxmed
from jaxmed._runtime.batching import cpu_count
from jaxmed._runtime.kernels import Kernel

OTHER_METHODS = ("hima", "hima2", "hilma", "guo", "pathway_lasso", "gmm", "ptg", "huang_pan")
# As with `--device gpu`, and with jaxmed choosing the device.
CARD, DEFAULT, CORES = "card", "default", "cores"
CASES = {
    "lung": [
        ("ps5", {"n_splits": 512}, DEFAULT),
        ("bslmm", {}, DEFAULT),
        ("mediate", {}, DEFAULT),
        ("ps5", {"family": "binomial"}, DEFAULT),
        ("ps5", {"family": "cox"}, DEFAULT),
    ],
    "methylation": [("bslmm", {}, CARD), ("ps5", {}, CARD)],
    "weak": [(method, {}, CARD) for method in OTHER_METHODS],
}
# Rounding can change a split's selection, and sends a chain on another course.
MOST_SHIFT, MOST_GAP = 0.1, 0.06


class Answer(NamedTuple):
    effects: np.ndarray  # (3, 3) each estimate and its limits
    mediators: np.ndarray


def describe_device() -> tuple[str, str]:
    device = jax.devices()[0]
    return device.platform, f"{device.device_kind}, {cpu_count()} cores, JAX {jax.__version__}"


def print_profile(call: Callable[[], object]) -> None:
    """The seconds in each kernel, summed over threads. The rest is the host's."""
    seconds, run = Counter(), Kernel.__call__

    def timed(kernel, *args, **kwargs):
        start = time.perf_counter()
        output = jax.block_until_ready(run(kernel, *args, **kwargs))
        seconds[kernel.__name__] += time.perf_counter() - start
        return output

    with patch.object(Kernel, "__call__", timed):
        call()
    print("   ", ", ".join(f"{name} {took:.2f} s" for name, took in seconds.most_common(6)))


def two_calls(method: str, options: dict, folder: Path, form: str) -> Answer:
    if form != DEFAULT:
        jax.config.update("jax_default_device", "cpu" if form == CORES else jax.default_backend())
    warnings.simplefilter("ignore", jaxmed.JaxmedWarning)
    arguments = with_family(load(folder), options.get("family", "gaussian"))
    call = partial(getattr(jaxmed, method), **arguments, **options, progress=False)
    for state in ("cold", "warm"):
        start = time.perf_counter()
        result = call()
        print(f"  {form}, {state}: {time.perf_counter() - start:.2f} s", flush=True)
    if form != CORES:
        print_profile(call)
    column = next(c for c in ("pip", "selection_frequency", "beta") if c in result.mediators)
    effects = result.effects[["estimate", "lower", "upper"]].to_numpy()[:3]
    return Answer(effects, result.mediators[column].to_numpy())


def agreement(found: Answer, on_cpu: Answer) -> tuple[float, float]:
    """The effects' shift in half-widths of their intervals, and the largest gap of a mediator."""
    estimate, _, upper = on_cpu.effects.T
    shift = np.max(abs(found.effects[:, 0] - estimate) / (upper - estimate))
    return shift, np.max(abs(np.nan_to_num(found.mediators) - np.nan_to_num(on_cpu.mediators)))


@cache
def answer(method: str, options: tuple, folder: Path, form: str) -> Answer:
    return in_fresh_process(two_calls, method, dict(options), folder, form)


def check(method: str, options: dict, form: str, folder: Path) -> bool:
    both = (answer(method, tuple(options.items()), folder, own) for own in (form, CORES))
    shift, gap = agreement(*both)
    agrees = bool(shift <= MOST_SHIFT and gap <= MOST_GAP)
    print(f"  effects shift {shift:.1g}, mediators {gap:.1g}: {'ok' if agrees else 'FAILED'}")
    return agrees


def cases(first: int) -> Iterator[tuple[str, dict, str, Path]]:
    numbered = list(enumerate((name, *case) for name in CASES for case in CASES[name]))[first:]
    for wanted in dict.fromkeys(name for _, (name, *_) in numbered):
        with workload(wanted) as folder:
            for number, (name, method, options, form) in numbered:
                if name == wanted:
                    print(f"{number}. {method} on {name}", *options.values(), flush=True)
                    yield method, options, form, folder


def stop_workers_after(deadline: float) -> None:
    while True:
        time.sleep(max(deadline - time.monotonic(), 0.5))
        for worker in multiprocessing.active_children():
            worker.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--allow-cpu", action="store_true", help="try the script without a GPU")
    arguments = parser.parse_args()
    deadline, passed = time.monotonic() + 60 * arguments.minutes, True
    platform, description = in_fresh_process(describe_device)
    if platform == "cpu" and not arguments.allow_cpu:
        sys.exit('JAX sees no GPU. Install its CUDA build: pip install ".[cuda]"')
    print(description, flush=True)
    threading.Thread(target=stop_workers_after, args=[deadline], daemon=True).start()
    try:
        for case in cases(arguments.first):
            try:
                passed &= check(*case)
            except Exception:
                if time.monotonic() >= deadline:
                    raise
                traceback.print_exc()
                passed = False
    except BrokenProcessPool:
        if time.monotonic() < deadline:
            raise
        print("The time is up. --first goes on from this case.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
