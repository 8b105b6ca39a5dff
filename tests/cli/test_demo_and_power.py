import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxmed
from jaxmed._cli import app

pytestmark = pytest.mark.slow
PLAN = "power --alpha 0.5 --beta 0.5 --n-active 1 --n-replicates 6"


def invoke(command, *more):
    return CliRunner().invoke(app, [*command.split(), *map(str, more)])


def test_demo_finds_its_truth(tmp_path):
    ran = invoke("demo --out", tmp_path / "result")
    assert ran.exit_code == 0, ran.output
    found, false = re.search(
        r"Found (\d) of 6 true mediators, and (\d+) false", ran.output
    ).groups()
    assert int(found) >= 5
    assert int(false) <= 1
    assert jaxmed.load(tmp_path / "result").p_value < 0.001


def test_power_with_a_pilot_file(tmp_path):
    pilot = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4))).add_prefix("m")
    pilot.assign(batch="a").to_csv(tmp_path / "pilot.csv", index_label="id")
    ran = invoke(f"{PLAN} --n 300 --pilot", tmp_path / "pilot.csv")
    assert "30 samples and 4 mediators" in ran.output
    assert "global test with 300 samples: 100%" in ran.output


@pytest.mark.extended
def test_power_finds_a_sample_size():
    ran = invoke(f"{PLAN} --n-mediators 2 --target 0.9")
    assert 50 <= int(re.search(r"Sample size needed: (\d+)", ran.output)[1]) <= 150


def test_power_refuses_two_questions_at_once():
    ran = invoke(f"{PLAN} --n 100 --target 0.9")
    assert ran.exit_code == 2
    assert "not both" in ran.output
