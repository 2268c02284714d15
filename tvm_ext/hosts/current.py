"""The host that the installed TVM offers."""

from ..system.installed import HAS_RELAY
from .protocol import Adapter, Backend


def adapter() -> Adapter:
    return _load()[0]


def backend() -> Backend:
    return _load()[1]


def _load() -> tuple[Adapter, Backend]:
    # Only one of the two can be imported. Relay is slow to load, and most ONNX models need none.
    if HAS_RELAY:
        from .relay import adapter as relay_adapter, backend as relay_backend  # noqa: I001

        return relay_adapter, relay_backend
    from .relax import adapter as relax_adapter, backend as relax_backend  # noqa: I001

    return relax_adapter, relax_backend
