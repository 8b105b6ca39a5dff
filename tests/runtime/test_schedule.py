"""Batches of items: their order, their errors, and resuming from a checkpoint."""

import numpy as np
import pytest

from jaxmed._runtime.checkpoint import NO_CHECKPOINT, Checkpoint
from jaxmed._runtime.schedule import Schedule, map_in_batches


def build_rows(offset, indices):
    """Batches differ in their number of columns."""
    return np.add.outer(indices, np.full(1 + indices[0] % 3, offset))


def run_batches(second_stage, batch_size, checkpoint=NO_CHECKPOINT, prepare=lambda: 100):
    schedule = Schedule(checkpoint, False, batch_size)
    return map_in_batches(tuple, prepare, second_stage, 10, schedule, "test")[1]


def test_outputs_are_ordered_and_padded():
    output = run_batches(build_rows, 4)
    assert output[:, 0].tolist() == list(range(100, 110))
    assert output[:, 2].tolist() == [0] * 8 + [108, 109]


def test_an_error_in_the_shared_stage_is_raised():
    with pytest.raises(ZeroDivisionError):
        run_batches(build_rows, 2, prepare=lambda: 1 / 0)


def test_a_run_resumes_with_another_batch_size(tmp_path):
    checkpoint, computed = Checkpoint(tmp_path / "run.checkpoint", "work"), []

    def fail_at_item_six(offset, indices):
        if 6 in indices:
            raise RuntimeError("interrupted")
        return build_rows(offset, indices)

    def record_items(offset, indices):
        computed.extend(indices)
        return build_rows(offset, indices)

    with pytest.raises(RuntimeError, match="interrupted"):
        run_batches(fail_at_item_six, 3, checkpoint)
    assert run_batches(record_items, 2, checkpoint)[:, 0].tolist() == list(range(100, 110))
    assert set(computed) - {9} == {6, 7, 8}
