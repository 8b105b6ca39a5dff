"""A task that runs beside the calling thread."""

import threading
import time

import jax
import pytest

from jaxmed._runtime import background
from jaxmed._runtime.background import run_in_background, run_independent_tasks
from jaxmed._runtime.batching import stop_if_abandoned


@pytest.mark.parametrize(("cpu_count", "is_concurrent"), [(1, False), (2, True), (16, False)])
def test_task_has_its_own_thread_only_on_few_cores(
    cpu_count, is_concurrent, precision, monkeypatch
):
    monkeypatch.setattr(background, "cpu_count", lambda: cpu_count)
    with run_in_background(lambda: (threading.get_ident(), jax.enable_x64.value)) as get_output:
        thread_id, has_float64 = get_output()
    assert has_float64
    assert (thread_id != threading.get_ident()) == is_concurrent


def test_error_of_the_task_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(background, "cpu_count", lambda: 2)
    with pytest.raises(ZeroDivisionError), run_in_background(lambda: 1 / 0) as get_output:
        get_output()


def test_error_of_the_caller_cancels_nested_tasks(monkeypatch):
    monkeypatch.setattr(background, "cpu_count", lambda: 2)
    started, completed = threading.Event(), threading.Event()

    def poll_for_cancellation():
        started.set()
        for _ in range(3000):
            stop_if_abandoned()
            time.sleep(0.01)
        completed.set()

    def wait_for_inner_task():
        with run_in_background(poll_for_cancellation) as get_output:
            get_output()

    def interrupt_caller():
        with run_in_background(wait_for_inner_task):
            assert started.wait(30)
            raise KeyError

    with pytest.raises(KeyError):
        interrupt_caller()
    assert not completed.is_set()


@pytest.mark.parametrize(("cpu_count", "is_concurrent"), [(1, False), (2, True), (16, False)])
def test_independent_tasks_return_their_outputs_in_order(cpu_count, is_concurrent, monkeypatch):
    monkeypatch.setattr(background, "cpu_count", lambda: cpu_count)
    first, thread_id, last = run_independent_tasks(lambda: 1, threading.get_ident, lambda: 3)
    assert (first, last) == (1, 3)
    assert (thread_id != threading.get_ident()) == is_concurrent
