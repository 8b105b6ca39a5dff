import signal
import threading
from contextlib import ExitStack

import jax.numpy as jnp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from jaxmed._runtime import progress
from jaxmed._runtime.batching import run_overlapped, stop_if_abandoned
from jaxmed._runtime.blas import one_blas_thread
from jaxmed._runtime.blocks import bucket


@settings(derandomize=True)
@given(st.integers(1, 10**7), st.sampled_from([1, 2, 16]))
def test_a_bucket_holds_its_size_with_bounded_waste(size, steps):
    padded = bucket(size, steps_per_doubling=steps)
    assert size <= padded <= max(8, size * (1 + 1 / steps))
    assert bucket(padded, steps_per_doubling=steps) == padded


def test_workers_keep_order_and_precision():
    values = run_overlapped(lambda item: float(jnp.asarray(item) + 1e-12), [1.0, 2.0], workers=2)
    assert values == [1 + 1e-12, 2 + 1e-12]


def test_ctrl_c_stops_running_work_and_starts_no_more():
    started, before = [], threading.active_count()

    def endless(item):
        started.append(item)
        for _ in range(3000):
            stop_if_abandoned()
            threading.Event().wait(0.01)
        started.append("finished")

    # A shell's background jobs start with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        run_overlapped(
            endless, range(50), workers=2, while_waiting=lambda: signal.raise_signal(signal.SIGINT)
        )
    assert "finished" not in started
    assert len(started) <= 4
    assert threading.active_count() <= before


@pytest.mark.parametrize(
    ("terminal", "enabled", "shown"), [(1, True, True), (1, False, False), (0, True, False)]
)
def test_progress_shows_only_in_a_terminal(terminal, enabled, shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1") if terminal else monkeypatch.delenv("FORCE_COLOR", False)
    with progress.progress_bar("splits", 50, enabled=enabled) as report:
        report(20)
    output = capsys.readouterr()
    assert ("20/50" in output.err) == shown
    assert not output.out


def test_blas_gets_its_threads_back_when_the_last_user_leaves():
    def counts():
        return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before, first, second = counts(), one_blas_thread(), one_blas_thread()
        with ExitStack() as later:
            with first:
                later.enter_context(second)
            assert counts() == {1}
        assert counts() == before
