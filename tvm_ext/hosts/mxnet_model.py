"""MXNet models, which reach us through Relay's importer."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import TvmExtError
from .stock_import import checked_names, checked_shape, quietly


def is_mxnet(source: Any) -> bool:
    """A Gluon block, a symbol, a symbol's JSON file, or that and its params file as a pair."""
    first = source[0] if isinstance(source, tuple | list) and len(source) == 2 else source
    if isinstance(first, str | os.PathLike):
        return Path(first).suffix == ".json"
    return any(kind.__module__.startswith("mxnet.") for kind in type(first).__mro__)


def import_mxnet(source: Any, params: Any, shapes: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A Relay module and its weights."""
    try:
        import mxnet
        from tvm import IRModule, relay
        from tvm.relay.frontend.mxnet import _from_mxnet_impl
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
            module, values = relay.frontend.from_mxnet(source, sizes)
        else:
            source, params = source if isinstance(source, tuple | list) else (source, params)
            symbol, values = _symbol_and_weights(mxnet, source, params)
            variables = {node["name"] for node in symbol["nodes"] if node["op"] == "null"}
            checked_names(sizes, variables - values.keys(), "input")
            shapes = {name: data.shape for name, data in values.items()} | sizes
            dtypes = dict.fromkeys(variables, "float32") | {
                n: str(d.dtype) for n, d in values.items()
            }
            module = IRModule()
            module["main"] = _from_mxnet_impl(symbol, shapes, dtypes, values, module)
        module = relay.transform.InferType()(module)
    names = {var.name_hint for var in module["main"].params}
    if missing := sorted(names - values.keys() - sizes.keys()):
        raise TvmExtError(f"Nothing gives {missing[0]!r}. Add it to the params or to the shapes.")
    return module, {name: value for name, value in values.items() if name in names}


def _symbol_and_weights(mxnet: Any, symbol: Any, params: Any) -> tuple[Any, dict[str, Any]]:
    if isinstance(symbol, str | os.PathLike):
        path = Path(symbol)
        symbol = _read(_symbol_of, path, "symbol")
        if params is None:
            prefix = path.name.removesuffix(".json").removesuffix("-symbol")
            epochs = [
                f for f in path.parent.glob("*.params") if f.stem.rpartition("-")[0] == prefix
            ]
            if len(epochs) != 1:
                raise TvmExtError(
                    f"There are {len(epochs)} files like {prefix}-0000.params beside {path}. "
                    "Keep one there, or name it with params=."
                )
            params = epochs[0]
    else:
        symbol = _symbol_of(symbol.tojson())
    if isinstance(params, str | os.PathLike):
        params = _read(mxnet.nd.load_frombuffer, Path(params), "params")
    if not isinstance(params, Mapping):
        raise TvmExtError("An MXNet symbol needs params=: a file, or a dict of named arrays.")
    return symbol, {
        name.removeprefix("arg:").removeprefix("aux:"): data.asnumpy()
        if hasattr(data, "asnumpy")
        else data
        for name, data in params.items()
    }


def _symbol_of(text: str | bytes) -> dict[str, Any]:
    """MXNet's own parser fails once TVM is loaded, since the two export the same C++ symbols."""
    symbol = json.loads(text)
    for node in symbol["nodes"]:
        # Files from before MXNet 1.0 have other names for the attributes.
        node["attrs"] = {**node.get("param", {}), **node.get("attr", {}), **node.get("attrs", {})}
    return symbol


def _read(parse: Any, path: Path, kind: str) -> Any:
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise TvmExtError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (RuntimeError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise TvmExtError(
            f"{path} is not an MXNet {kind} file, or it is truncated. Export it again."
        ) from error
