"""The host that the installed TVM offers. Only its modules can be imported.

Loading Relay's adapter registers the operator that saved modules call kernels through.
"""

from ..system.installed import HAS_RELAY
from .protocol import Adapter, Backend

adapter: Adapter
backend: Backend

if HAS_RELAY:
    from . import relay

    adapter, backend = relay.adapter, relay.backend
else:
    from . import relax

    adapter, backend = relax.adapter, relax.backend
