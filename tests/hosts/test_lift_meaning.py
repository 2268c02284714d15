"""A lifted call means what a stock build of the host computes, and so does what is written back."""

import pytest
from hosts import indexed_cases, lift_cases
from hosts.case_modules import assert_same, built, lifted_among, module_of, name_of

from support import reference
from support.hosts import as_module, as_onnx

GROUPS = lift_cases.GROUPS | indexed_cases.GROUPS


def is_lifted(case):
    return not any(node.domain for node in as_onnx(module_of([case])[0]).graph.node)


@pytest.mark.parametrize("group", GROUPS)
def test_against_a_stock_build(group):
    cases = [case for case in GROUPS[group] if name_of(case)]
    lifted = lifted_among(cases)
    assert [str(case) for case in cases if is_lifted(case)] == [str(case) for case in lifted]
    module, feeds, owners = module_of(lifted, feeds_all=group in indexed_cases.GROUPS)
    expected, model = built(module, feeds), as_onnx(module)
    assert_same(reference(model, feeds), expected, owners, "lifted")
    assert_same(built(as_module(model), feeds), expected, owners, "written back")
