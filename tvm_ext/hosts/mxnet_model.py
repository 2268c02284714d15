"""MXNet models, which reach us through Relay's importer."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeGuard, TypeVar

import numpy as np

from ..errors import TvmExtError
from ..formats.onnx_types import Shapes
from ..system.files import PathLike
from ..system.installed import tvm
from .arguments import Weights, checked_shape, require_names
from .stock_import import quietly

T = TypeVar("T")

# A symbol's JSON, parsed.
_SymbolGraph = dict[str, Any]


class GluonBlock(Protocol):
    """`mxnet.gluon.Block`"""

    def collect_params(self) -> object: ...


class MxnetSymbol(Protocol):
    """`mxnet.symbol.Symbol`"""

    def tojson(self) -> str: ...


MxnetParams = PathLike | Weights
MxnetModel = GluonBlock | MxnetSymbol | PathLike | tuple[MxnetSymbol | PathLike, MxnetParams]


def is_mxnet(source: object) -> TypeGuard[MxnetModel]:
    """Whether this is a Gluon block, a symbol, a symbol's JSON file, or a symbol and its params."""
    first = source[0] if isinstance(source, tuple | list) and len(source) == 2 else source
    if isinstance(first, str | os.PathLike):
        return Path(first).suffix == ".json"
    return any(kind.__module__.startswith("mxnet.") for kind in type(first).__mro__)


def import_mxnet(
    source: MxnetModel, params: MxnetParams | None, shapes: Shapes
) -> tuple[tvm.IRModule, Weights]:
    """A Relay module and its weights."""
    try:
        import mxnet
        from tvm import relay
    except ImportError as error:
        raise TvmExtError(
            f"An MXNet model needs MXNet and Relay ({error}). "
            "Install tvm-ext with its `relay` and `mxnet` extras."
        ) from error
    if not shapes:
        raise TvmExtError(
            "An MXNet model has no input shapes. Give them, like --shape data:1x3x224x224 "
            'or shapes={"data": (1, 3, 224, 224)}.'
        )
    sizes = {name: tuple(checked_shape(name, shape, None)) for name, shape in shapes.items()}
    with quietly("import this MXNet model"):
        if isinstance(source, mxnet.gluon.Block):
            module, weights = relay.frontend.from_mxnet(source, sizes)
        else:
            symbol, params = source if isinstance(source, tuple | list) else (source, params)
            graph = _graph_of(symbol)
            if params is None and isinstance(symbol, str | os.PathLike):
                params = _params_beside(Path(symbol))
            if isinstance(params, str | os.PathLike):
                params = _read(mxnet.nd.load_frombuffer, Path(params), "params")
            weights = _named_arrays(params)
            module = _import_symbol(graph, weights, sizes)
        module = relay.transform.InferType()(module)
    names = {var.name_hint for var in module["main"].params}
    if missing := sorted(names - weights.keys() - sizes.keys()):
        raise TvmExtError(f"Nothing gives {missing[0]!r}. Add it to the params or to the shapes.")
    return module, {name: weight for name, weight in weights.items() if name in names}


def _import_symbol(
    graph: _SymbolGraph, weights: Mapping[str, np.ndarray], input_shapes: Shapes
) -> tvm.IRModule:
    variables = {node["name"] for node in graph["nodes"] if node["op"] == "null"}
    require_names(input_shapes, variables - weights.keys(), "input")
    shapes = {**{name: data.shape for name, data in weights.items()}, **input_shapes}
    dtypes = dict.fromkeys(variables, "float32")
    dtypes |= {name: str(data.dtype) for name, data in weights.items()}
    module = tvm.IRModule()
    convert = tvm.relay.frontend.mxnet._from_mxnet_impl
    module["main"] = convert(graph, shapes, dtypes, weights, module)
    return module


def _graph_of(symbol: GluonBlock | MxnetSymbol | PathLike) -> _SymbolGraph:
    if isinstance(symbol, str | os.PathLike):
        return _read(_parse_symbol, Path(symbol), "symbol")
    assert hasattr(symbol, "tojson"), "it is no symbol"
    return _parse_symbol(symbol.tojson())


def _parse_symbol(text: str | bytes) -> _SymbolGraph:
    """The symbol's graph. MXNet's own parser fails beside TVM: they export the same C++ symbols."""
    graph = json.loads(text)
    for node in graph["nodes"]:
        # Files from before MXNet 1.0 have other names for the attributes.
        node["attrs"] = {**node.get("param", {}), **node.get("attr", {}), **node.get("attrs", {})}
    return graph


def _params_beside(symbol: Path) -> Path:
    prefix = symbol.name.removesuffix(".json").removesuffix("-symbol")
    files = symbol.parent.glob("*.params")
    epochs = [file for file in files if file.stem.rpartition("-")[0] == prefix]
    if len(epochs) != 1:
        raise TvmExtError(
            f"There are {len(epochs)} files like {prefix}-0000.params beside {symbol}. "
            "Keep one there, or name it with params=."
        )
    return epochs[0]


def _named_arrays(params: object) -> dict[str, np.ndarray]:
    if not isinstance(params, Mapping):
        raise TvmExtError("An MXNet symbol needs params=: a file, or a dict of named arrays.")
    arrays = {}
    for name, data in params.items():
        plain_name = name.removeprefix("arg:").removeprefix("aux:")
        arrays[plain_name] = data.asnumpy() if hasattr(data, "asnumpy") else data
    return arrays


def _read(parse: Callable[[bytes], T], path: Path, kind: str) -> T:
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise TvmExtError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (RuntimeError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise TvmExtError(
            f"{path} is not an MXNet {kind} file, or it is truncated. Export it again."
        ) from error
