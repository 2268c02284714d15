"""Which TVM is installed. Importing this fails with a message if there is none that we know."""

import importlib.util

from ..errors import TvmExtError

try:
    import tvm
except ImportError as error:
    raise TvmExtError(
        f"Compiling needs TVM, which failed to import ({error}). "
        "Install tvm-ext with its `relay` or its `relax` extra."
    ) from error

HAS_TIRX = importlib.util.find_spec("tvm.tirx") is not None
HAS_RELAY = importlib.util.find_spec("tvm.relay") is not None
if not HAS_RELAY and not HAS_TIRX:
    raise TvmExtError(
        f"TVM {tvm.__version__} has neither Relay nor today's Relax. "
        "Install tvm-ext with its `relay` or its `relax` extra, in a new environment."
    )
HOST_NAME = "relay" if HAS_RELAY else "relax"


def require_host(name: str) -> None:
    """Refuse to load `tvm_ext.relay` or `tvm_ext.relax` on the other TVM."""
    if name != HOST_NAME:
        raise TvmExtError(
            f"tvm_ext.{name} does not work with the installed TVM {tvm.__version__}. Use "
            f"tvm_ext.{HOST_NAME}, or install the `{name}` extra in a new environment."
        )
