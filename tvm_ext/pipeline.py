"""The one ordered list of passes. Only this module imports `tvm_ext.passes`."""

from .graph import GraphPass


def reassociate_constants() -> GraphPass:
    raise NotImplementedError


def simplify() -> list[GraphPass]:
    """Every target-independent rewrite."""
    return []
