"""The manual's examples run, its walkthrough is true, and its links and paths lead somewhere."""

import doctest
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tvm_ext.system.installed import HAS_RELAY

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def before_and_after(name):
    script = ROOT / "docs" / "examples" / f"{name}.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split("After:")


@pytest.mark.skipif(not (HAS_RELAY and find_spec("mxnet")), reason="needs Relay and MXNet")
def test_two_constant_adds_from_mxnet():
    before, after = before_and_after("mxnet_constant_adds")
    assert (before.count("add("), after.count("add(")) == (2, 1)


@pytest.mark.parametrize(
    ("name", "problem", "cure"),
    [
        ("snpe_shared_tensor", "= Add(", "= BatchNormalization("),
        ("tidl_transpose", "Softmax(moved)", "= Reshape(moved"),
        ("tidl_fails_on_the_board", "needs 18 subgraphs", "in 1 of 16 subgraph"),
        ("lstm_batch", "Reshape(steps, one_row)", "[150,2,6]: batch on axis 1"),
    ],
)
def test_an_example_shows_its_problem_and_then_the_cure(name, problem, cure):
    before, after = before_and_after(name)
    assert problem in before and problem not in after
    assert cure in after and cure not in before


@pytest.mark.skipif(not HAS_RELAY, reason="written for Relay")
def test_the_walkthrough():
    result = doctest.testfile(str(ROOT / "docs" / "walkthrough.md"), False, encoding="utf-8")
    assert result.attempted and not result.failed


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_paths(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)
    for path in re.findall(r"`(\w+/[\w/]*(?:\.py|\.c|/))`", text):
        homes = (ROOT, ROOT / "tvm_ext", ROOT / "tvm_ext/kernels/selection")
        assert path == "results/" or any((home / path).exists() for home in homes), path
