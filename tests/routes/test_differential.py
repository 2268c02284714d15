"""Random networks through every route and on 1 to 4 threads, against ONNX Runtime.

For a long search: TVM_EXT_NETWORKS=1000:2000 pytest tests/routes/test_differential.py
"""

import os
import random

import numpy as np
import pytest

import tvm_ext
from support import (
    assert_close,
    make_model,
    op_types,
    random_inputs,
    reference,
    routes,
    stored,
    weights,
)
from support.hosts import stock_module
from support.kernels import described, selected, shuffle_options
from support.networks import random_network
from support.operators import FAMILIES, assert_all_right, case_of, side_by_side
from tvm_ext.codegen import entry
from tvm_ext.codegen.program import plan
from tvm_ext.compiler import tvm_passes
from tvm_ext.system.installed import HAS_RELAY

SEEDS = range(*map(int, os.environ.get("TVM_EXT_NETWORKS", "0:60").split(":")))


def varied_inputs(proto, seed):
    """Noise; then larger and off centre; then small and half zeros, as after a ReLU."""
    changes = [lambda x: x, lambda x: 3 * x + 2, lambda x: np.maximum(x, 0) / 10]
    for number, change in enumerate(changes):
        yield {name: change(x) for name, x in random_inputs(proto, [seed, number]).items()}


def allowed_error(expected):
    """The floor is for ONNX Runtime's sigmoid, which gives 0 for what is only tiny."""
    return max(1e-4 * np.abs(expected).max(), 1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_route_agrees_with_the_reference(seed, tmp_path, monkeypatch):
    proto, threads = random_network(seed), 1 + seed % 4
    # The host, and processors with the registers of AVX2, NEON and AVX-512.
    registers = [(), (32, 16), (16, 32), (32, 16), (64, 32)][seed % 5]
    cpu = described(*registers, threads=threads)
    # Most seeds have the default options. The rest reach kernels that are meant for larger work.
    if seed % 3 == 0:
        shuffle_options(monkeypatch, seed)
    model = tvm_ext.compile(proto, cpu)
    runners = {
        "compile": routes.in_process(model),
        "saved and loaded": routes.saved_and_loaded(model, tmp_path),
        "standalone": routes.from_archive(model, tmp_path),
    }
    # Relax has no recurrent layers, so no module of it holds one.
    if HAS_RELAY or not {"LSTM", "GRU"} & set(op_types(proto)):
        runners["plain build"] = routes.plain_build(proto, cpu)
    for feeds in varied_inputs(proto, seed):
        expected = reference(proto, feeds)
        for route, run in runners.items():
            try:
                for got, want in zip(run(feeds), expected, strict=True):
                    assert (got.shape, got.dtype) == (want.shape, want.dtype)
                    np.testing.assert_allclose(got, want, rtol=0, atol=allowed_error(want))
            except AssertionError as error:
                raise AssertionError(f"{route} is wrong:\n{model.report}") from error


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 6])
def test_several_families_of_ops_in_one_arena(seed, tmp_path, monkeypatch):
    names = random.Random(seed).sample(sorted(FAMILIES), 4)
    cases = [case_of(name, 1000 + seed) for name in names]
    proto, feeds = side_by_side(cases)
    if seed % 2:
        shuffle_options(monkeypatch, seed)
    model = tvm_ext.compile(proto, threads=1 + seed % 4)
    for run in (routes.saved_and_loaded(model, tmp_path), routes.from_archive(model, tmp_path)):
        assert_all_right(cases, run(feeds))


@pytest.mark.skipif(not HAS_RELAY, reason="needs the LSTM that Relay's importer unrolls")
@pytest.mark.parametrize("threads", [1, 2])
def test_tiny_kernels_in_a_row_see_each_others_results(threads):
    constants = {
        "w": weights(1, 512, 6) / np.float32(10),
        "r": weights(1, 512, 128) / np.float32(10),
    }
    body = "y, h = LSTM<hidden_size=128>(x, w, r)"
    single, pair = (
        make_model(f"(float[12,{n},6] x) => (float[1,{n},128] h)", body, 14, **constants)
        for n in (1, 2)
    )
    module = tvm_passes.Rebatch(2, axes={"x": 1})(stock_module(single))
    run = routes.in_process(tvm_ext.compile(module, threads=threads))
    for feeds in varied_inputs(pair, 0):
        assert_close([run(feeds)[0].reshape(1, 2, 128)], reference(pair, feeds), 1e-4)


def test_llvm_never_sees_a_kernel_beside_its_caller():
    """It could inline them, and would then trust TVM's word that their buffers are apart."""
    program = plan(selected(stored.layers())[0], described())
    for module in entry.modules(program):
        names = {var.name_hint for var in module.get_global_vars()}
        assert names.isdisjoint(program.functions) == (entry.ENTRY in names)
