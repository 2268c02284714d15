"""The package as users get it: a wheel, installed outside the checkout."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from benchmarks import models
from support import assert_close, random_inputs, reference

ROOT = Path(__file__).parents[2]
PACKAGES = {"tvm_ext": "tvm_ext", "passes": "tvm_ext/passes"}


def test_wheel_holds_every_file_and_works_alone(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for folder in PACKAGES:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--quiet"]
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", installed, source]
    subprocess.run(pip, check=True)

    assert {path.name for path in installed.iterdir() if not path.suffix} == {"bin", "tvm_ext"}
    for folder, home in PACKAGES.items():
        files = (
            p.relative_to(source / folder) for p in (source / folder).rglob("*") if p.is_file()
        )
        assert [file for file in files if not (installed / home / file).exists()] == []

    def command(*arguments):
        # -S skips the hook of the editable install, through which the checkout could be found.
        path = os.pathsep.join([str(installed), *site.getsitepackages()])
        line = [sys.executable, "-S", installed / "bin" / "tvm-ext", *arguments]
        subprocess.run(line, check=True, cwd=tmp_path, env={**os.environ, "PYTHONPATH": path})

    onnx.save(models.tiny(), tmp_path / "one.onnx")
    command("rebatch", "one.onnx", "-o", "two.onnx", "--batch", "2")
    command("check", "two.onnx", "--profile", "tidl")
    batched = onnx.load(tmp_path / "two.onnx")
    feeds = random_inputs(batched)
    np.savez(tmp_path / "x.npz", **feeds)
    command("run", "two.onnx", "--inputs", "x.npz", "--outputs", "y.npz", "--threads", "1")
    assert_close([np.load(tmp_path / "y.npz")["output"]], reference(batched, feeds))
