"""The host that the installed TVM offers."""

import importlib
from typing import Any

from ..system.installed import HOST_NAME


def adapter() -> Any:
    """The module that lifts this TVM's functions to the shared graph and writes them back."""
    return importlib.import_module(f"tvm_ext.hosts.{HOST_NAME}.adapter")


def backend() -> Any:
    """The module that imports, lowers and runs models with this TVM's own tools."""
    return importlib.import_module(f"tvm_ext.hosts.{HOST_NAME}.backend")
