"""Passes on the operators that index, sort and sample, which must then be written back rightly."""

from importlib import import_module

import numpy as np
import pytest
from hosts.case_modules import assert_same, built, lifted_among, module_of
from hosts.indexed_cases import GROUPS
from hosts.lift_cases import GAMMA, LINE, ROWS, both, relax, relay

from support import op_types, reference
from support.hosts import as_onnx
from tvm_ext.system.installed import HOST_NAME

ext = import_module(f"tvm_ext.{HOST_NAME}")


def test_rebatch_gives_what_single_runs_give():
    groups = [GROUPS[name] for name in ("lookups", "sequences", "sampling")]
    last_of_each = {case.name: case for group in groups for case in lifted_among(group)}
    # Rebatch refuses boxes, which name their images by number.
    cases = [case for name, case in last_of_each.items() if "roi" not in name]
    module, first, owners = module_of(cases, as_sample=True)
    second = {name: np.flip(x, -1) if x.dtype.kind == "f" else x for name, x in first.items()}
    with ext.explain() as report:
        rebatched = ext.Rebatch(2, axes=dict.fromkeys(first, 0))(module)
    results = built(
        rebatched, {name: np.concatenate([first[name], second[name]]) for name in first}
    )
    axes = [int(each.reason.split()[-1]) for each in report.fired if each.rule == "vectorize"]
    for row, feeds in enumerate([first, second]):
        expected = reference(as_onnx(module), feeds)
        rows = [y.take(row, axis).reshape(e.shape) for y, axis, e in zip(results, axes, expected)]
        assert_same(rows, expected, owners, "rebatched")


def test_a_call_whose_results_come_from_several_nodes_is_written_once():
    # The reshape that changes nothing gives the pass a reason to write the function again.
    cases = [both("topk", ROWS, 2), both("sort", LINE), both("reshape", GAMMA, [4])]
    module, feeds, owners = module_of(cases)
    result = ext.simplify()(module)
    assert not result.same_as(module)
    assert [str(result).count(f"{name}(") for name in ("topk", "sort")] == [1, 1]
    assert_same(built(result, feeds), built(module, feeds), owners, "simplified")


def test_a_range_is_a_constant():
    cases = [relax("arange", 1, 9, 3, dtype="int32"), relax("arange", 2.5, -1.0, -0.75)]
    cases += [relay("arange", *map(np.array, np.int32([1, 9, 3])), dtype="int32")]
    cases += [relay("arange", *map(np.array, np.float32([2.5, -1, -0.75])))]
    cases += [relax("eye", 2, 4, 1), relax("eye_like", ROWS, -1), both("negative", ROWS)]
    module, feeds, owners = module_of(lifted_among(cases))
    assert set(op_types(as_onnx(module))) == {"Identity", "Neg"}
    assert_same(reference(as_onnx(module), feeds), built(module, feeds), owners, "lifted")


@pytest.mark.skipif(HOST_NAME != "relay", reason="Relax has no such operators")
def test_a_power_of_the_base_has_a_whole_logarithm():
    powers = np.arange(11, dtype=np.float32)
    module, feeds, _ = module_of([relay("log2", 2**powers), relay("log10", 10**powers)])
    assert [each.tolist() for each in reference(as_onnx(module), feeds)] == [powers.tolist()] * 2
