"""`pipeline` has a kernel for every lifted operator that indexes, sorts or samples."""

from importlib import import_module

import pytest
from hosts.case_modules import assert_same, built, lifted_among, module_of
from hosts.indexed_cases import GROUPS

from support.hosts import stock_build
from tvm_ext.system.installed import HOST_NAME

ext = import_module(f"tvm_ext.{HOST_NAME}")


@pytest.mark.parametrize("group", GROUPS)
def test_kernels_give_what_a_stock_build_gives(group):
    module, feeds, owners = module_of(lifted_among(GROUPS[group]), feeds_all=True)
    with ext.explain() as report:
        result = ext.pipeline()(module)
    assert [f"{each.node}: {each.reason}" for each in report.fallbacks] == []
    assert_same(stock_build(result, feeds), built(module, feeds), owners, "computed")
