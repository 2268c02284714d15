"""The scripts under benchmarks/ start, and the measures that use other processes run."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import costs, models
from tvm_ext.bench.harness import Settings


@pytest.mark.parametrize(
    "script", ["board", "instructions", "models", "node_tests", "optimize", "qnn_agreement"]
)
def test_a_script_gives_its_help(script):
    line = [sys.executable, "-m", f"benchmarks.{script}", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0 and "usage" in done.stdout.lower(), done.stderr


@pytest.mark.parametrize("name", costs.MEASURES)
def test_a_measure_fills_its_columns(name):
    columns, measure = costs.MEASURES[name]
    assert len(["tiny", *measure(models.tiny(), Settings())]) == len(columns)
