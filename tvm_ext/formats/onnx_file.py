"""ONNX files in and out. A loaded model is typed, shaped and sorted, with constants as arrays."""

import math
import mmap
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Message

from ..errors import TvmExtError
from ..graph.ops import constant_node_tensor
from ..graph.settle import settle_sizes
from ..system.files import PathLike, atomic_output, refuse_overwrite
from . import onnx_wire
from .onnx_opsets import require_known_opset, restate_new_forms
from .onnx_types import Shapes, bind_shapes, correct_shapes, infer_types

Source = PathLike | onnx.ModelProto

# Protobuf holds 2 GiB. The margin is for the nodes.
LARGEST_INLINE_BYTES = 2**31 - 2**27
_EXTERNAL_ALIGNMENT = 4096
_FIRST_IR_WITH_CONSTANTS = 4
_ASSUMED_OPSET = 18  # of a model that imports only custom domains
_LFS_POINTER = b"version https://git-lfs."


def load(source: Source, shapes: Shapes | None = None) -> ir.Model:
    """Read a model, and fix the shapes of the inputs named in `shapes`. `source` is not altered.

    `model.meta["files"]` lists the files that it came from, and `model.meta["constant_nodes"]`
    counts the Constant nodes that became initializers.
    """
    if isinstance(source, onnx.ModelProto):
        label = "The model"
        path = None
        proto, weights = _split(source)
    elif isinstance(source, str | os.PathLike):
        label = str(source)
        path = Path(source)
        proto, weights = _read(path)
    else:
        raise TvmExtError(f"Expected an ONNX file's path or a ModelProto, not {type(source)}.")
    if not proto.ir_version or not proto.graph.output:
        raise TvmExtError(f"{label} is not an ONNX model: it has no graph with outputs.")
    if not proto.opset_import:
        raise TvmExtError(f"{label} names no opset, so it may be truncated. Export it again.")
    require_known_opset(proto, label)

    held_back = {proto.graph.initializer[index].name: raw for index, raw in weights.items()}
    _drop_legacy_inputs(proto)
    bind_shapes(proto.graph, shapes or {})
    try:
        lifted = _lift_constants(proto.graph)
        _sort_and_check(proto.graph, label)
        typed, declared = infer_types(proto)
        model = ir.serde.deserialize_model(typed)
        model.opset_imports.setdefault("", model.opset_imports.pop("ai.onnx", _ASSUMED_OPSET))
        model.meta["files"] = [path] if path else []
        model.meta["constant_nodes"] = lifted
        _load_tensors(model, held_back, path)
        correct_shapes(model, declared)
        restate_new_forms(model.graph)
    except (ValueError, TypeError, ir.serde.SerdeError, onnx.checker.ValidationError) as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise TvmExtError(f"{label} is not a valid ONNX model: {cause}") from error
    return model


def save(model: ir.Model, path: PathLike) -> None:
    """Write atomically. Weights that do not fit in one file go to `<path>.data`."""
    final = Path(path)
    sources = model.meta.get("files", [])
    refuse_overwrite(final, sources)
    settle_sizes(model.graph)
    arrays = {
        name: value.const_value
        for name, value in model.graph.initializers.items()
        if isinstance(value.const_value, ir.Tensor | ir.PackedTensor)
    }
    with _without(model.graph, arrays):
        proto = ir.serde.serialize_model(model)
    weights = [(_header(name, tensor), _bytes_of(tensor)) for name, tensor in arrays.items()]
    with atomic_output(final) as draft:
        if sum(len(raw) for _, raw in weights) > LARGEST_INLINE_BYTES:
            beside = final.with_name(f"{final.name}.data")
            refuse_overwrite(beside, sources)
            with atomic_output(beside) as data_draft:
                _write_external(data_draft, proto, weights)
                draft.write_bytes(proto.SerializeToString())
        else:
            with draft.open("wb") as file:
                onnx_wire.write_model(file, proto, weights)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    settle_sizes(model.graph)
    return ir.serde.serialize_model(model)


def freeze_initializers(graph: ir.Graph) -> None:
    """Make constants of the initializers that are also inputs, and so only defaults."""
    graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]


def _read(path: Path) -> tuple[onnx.ModelProto, dict[int, np.ndarray]]:
    try:
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise TvmExtError(f"{path} is a Git LFS pointer, not a model. Run `git lfs pull`.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return onnx_wire.read_model(data)
    except OSError as error:
        raise TvmExtError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (DecodeError, ValueError) as error:
        raise TvmExtError(
            f"{path} is not an ONNX model, or it is truncated. Export or download it again."
        ) from error


def _split(source: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[int, np.ndarray]]:
    """What `_read` gives, for a model in memory."""
    proto = onnx.ModelProto(**_fields_but(source, "graph"))
    proto.graph.CopyFrom(onnx.GraphProto(**_fields_but(source.graph, "initializer")))
    weights = {}
    for index, tensor in enumerate(source.graph.initializer):
        fields = _fields_but(tensor)
        if len(fields.get("raw_data", b"")) > onnx_wire.SMALLEST_WEIGHT_BYTES:
            weights[index] = np.frombuffer(fields.pop("raw_data"), np.uint8)
        proto.graph.initializer.add(**fields)
    return proto, weights


def _fields_but(message: Message, skipped: str = "") -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields() if field.name != skipped}


def _drop_legacy_inputs(proto: onnx.ModelProto) -> None:
    """Drop the inputs that are initializers, all of which IR version 3 had to list there."""
    if proto.ir_version < _FIRST_IR_WITH_CONSTANTS:
        proto.ir_version = _FIRST_IR_WITH_CONSTANTS
        fixed = {tensor.name for tensor in proto.graph.initializer}
        real = [value for value in proto.graph.input if value.name not in fixed]
        del proto.graph.input[:]
        proto.graph.input.extend(real)


def _lift_constants(graph: onnx.GraphProto) -> int:
    """Make initializers of Constant nodes, which can be half of an export, and count them."""
    outputs = {value.name for value in graph.output}
    kept = []
    for node in graph.node:
        liftable = node.op_type == "Constant" and not node.domain and len(node.attribute) == 1
        if liftable and len(node.output) == 1 and node.output[0] not in outputs:
            tensor = _constant_tensor(node)
            if tensor is not None:
                tensor.name = node.output[0]
                graph.initializer.append(tensor)
                continue
        kept.append(node)
    lifted = len(graph.node) - len(kept)
    if lifted:
        del graph.node[:]
        graph.node.extend(kept)
    return lifted


def _constant_tensor(node: onnx.NodeProto) -> onnx.TensorProto | None:
    if node.attribute[0].name == "value":
        return node.attribute[0].t
    if node.attribute[0].name == "sparse_value":
        return None
    tensor = constant_node_tensor(ir.serde.deserialize_node(node))
    return None if tensor is None else ir.serde.serialize_tensor(tensor)


def _sort_and_check(graph: onnx.GraphProto, label: str) -> None:
    if graph.sparse_initializer:
        raise TvmExtError(f"{label} has sparse initializers. Export it with dense weights.")
    known = {"", *(each.name for each in (*graph.input, *graph.initializer))}
    early: list[str] = []
    for node in graph.node:
        if not known.issuperset(node.input):
            early += [name for name in node.input if name not in known]
        known.update(node.output)
    for name in (*early, *(value.name for value in graph.output)):
        if name not in known:
            raise TvmExtError(f"{label} is not a valid ONNX model: nothing computes {name!r}.")
    if early:
        ordered = ir.serde.deserialize_graph(graph)
        ordered.sort()
        nodes = [ir.serde.serialize_node(node) for node in ordered]
        del graph.node[:]
        graph.node.extend(nodes)


def _load_tensors(model: ir.Model, held_back: Mapping[str, np.ndarray], path: Path | None) -> None:
    """Turn every tensor into an array."""
    mapped: dict[str, np.ndarray] = {}

    def as_array(tensor: ir.TensorProtocol, raw: np.ndarray | None = None) -> ir.TensorProtocol:
        dtype = tensor.dtype
        if isinstance(tensor, ir.ExternalTensor):
            location = str(tensor.location)
            if location not in mapped:
                model.meta["files"].append(_external_file(path, location))
                mapped[location] = np.asarray(np.memmap(model.meta["files"][-1], np.uint8, "r"))
            raw = mapped[location][tensor.offset or 0 :][: tensor.nbytes]
        if raw is None:
            if dtype == ir.DataType.STRING:
                return tensor
            return ir.Tensor(tensor.numpy(), name=tensor.name)
        shape = ir.Shape(tensor.shape.numpy())
        if len(raw) != math.ceil(math.prod(shape.numpy()) * dtype.itemsize):
            raise ValueError(f"the data of {tensor.name!r} is truncated.")
        if dtype.bitwidth < 8:
            return ir.PackedTensor(raw, dtype, shape=shape, name=tensor.name)
        data = raw.view(dtype.numpy().newbyteorder("<")).reshape(shape.numpy())
        return ir.Tensor(data, shape=shape, name=tensor.name)

    scopes = [model.graph, *(function.graph for function in model.functions.values())]
    for graph in scopes:
        raws = held_back if graph is model.graph else {}
        for name, value in graph.initializers.items():
            if value.const_value is not None:
                value.const_value = as_array(value.const_value, raws.get(name))
        for node in graph:
            for name, attribute in node.attributes.data.items():
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    node.attributes[name] = ir.AttrTensor(name, as_array(attribute.value))
                elif attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
                    scopes.append(attribute.value)


def _external_file(model_path: Path | None, location: str) -> Path:
    if model_path is None:
        raise TvmExtError(
            f"The model keeps weights in {location!r}. Pass the model's path, not a ModelProto."
        )
    folder = model_path.absolute().parent
    file = (folder / location).resolve()
    # Download caches link both the model and its data to one folder of blobs.
    homes = {folder.resolve(), model_path.resolve().parent}
    if os.path.isabs(location) or not homes.intersection(file.parents):
        raise TvmExtError(
            f"{model_path} refers to weights in {location!r}, outside its own folder. "
            "Save the model with its data beside it."
        )
    if not file.is_file() or not os.access(file, os.R_OK):
        raise TvmExtError(f"Cannot read {file}, which holds weights. Copy it beside {model_path}.")
    return file


@contextmanager
def _without(graph: ir.Graph, names: Iterable[str]) -> Iterator[None]:
    """Take these initializers out of the graph for a while."""
    everything = dict(graph.initializers)
    try:
        for name in names:
            del graph.initializers[name]
        yield
    finally:
        graph.initializers.update(everything)


def _header(name: str, tensor: ir.TensorProtocol) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, data_type=tensor.dtype, dims=tensor.shape.numpy())


def _bytes_of(tensor: ir.TensorProtocol) -> np.ndarray:
    if tensor.dtype.bitwidth < 8 or sys.byteorder != "little":
        return np.frombuffer(tensor.tobytes(), np.uint8)
    return np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8)


def _write_external(
    path: Path, proto: onnx.ModelProto, weights: Sequence[tuple[onnx.TensorProto, np.ndarray]]
) -> None:
    with path.open("wb") as file:
        for header, raw in weights:
            if len(raw) <= onnx_wire.SMALLEST_WEIGHT_BYTES:
                header.raw_data = raw.tobytes()
                proto.graph.initializer.append(header)
                continue
            file.write(bytes(-file.tell() % _EXTERNAL_ALIGNMENT))
            header.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": path.name, "offset": file.tell(), "length": len(raw)}
            for key, entry in place.items():
                header.external_data.add(key=key, value=str(entry))
            proto.graph.initializer.append(header)
            file.write(raw.data)
