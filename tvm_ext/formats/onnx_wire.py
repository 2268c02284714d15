"""Moves weights between an ONNX file and NumPy without passing them through protobuf.

Protobuf copies every weight three times on the way in and three on the way out, which is most of
the time and memory of a rewrite. So this file walks the three messages that lead to the weights
(model, graph, initializer), and leaves everything else to protobuf.
"""

from collections.abc import Iterator, Sequence
from mmap import mmap
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError

_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
_VARINT = 0
_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}

# Shape inference reads the data of shorter tensors, so those stay in the message.
SMALLEST_WEIGHT_BYTES = 1024


def read_model(data: mmap) -> tuple[onnx.ModelProto, dict[int, np.ndarray]]:
    """The model with no data in its large initializers, and their bytes by position."""
    model = onnx.ModelProto()
    weights: dict[int, np.ndarray] = {}
    for number, start, body, end in _fields(data, 0, len(data)):
        if number != _GRAPH:
            model.MergeFromString(data[start:end])
            continue
        pending = body
        for inner, tensor_start, tensor_body, tensor_end in _fields(data, body, end):
            if inner == _INITIALIZER and tensor_end - tensor_body > SMALLEST_WEIGHT_BYTES:
                model.graph.MergeFromString(data[pending:tensor_start])
                pending = tensor_end
                raw = _read_tensor(data, tensor_body, tensor_end, model.graph.initializer.add())
                if raw is not None:
                    weights[len(model.graph.initializer) - 1] = raw
        model.graph.MergeFromString(data[pending:end])
    return model, weights


def write_model(
    file: BinaryIO, model: onnx.ModelProto, weights: Sequence[tuple[onnx.TensorProto, np.ndarray]]
) -> None:
    """Write `model`, which is used up, with more initializers given as a header and bytes."""
    chunks: list[bytes | memoryview] = [model.graph.SerializeToString()]
    for tensor, raw in weights:
        header = tensor.SerializeToString() + _prefix(_RAW_DATA, len(raw))
        chunks += [_prefix(_INITIALIZER, len(header) + len(raw)) + header, raw.data]
    model.ClearField("graph")
    file.write(model.SerializeToString() + _prefix(_GRAPH, sum(map(len, chunks))))
    file.writelines(chunks)


def _read_tensor(data: mmap, first: int, last: int, tensor: onnx.TensorProto) -> np.ndarray | None:
    raw = None
    pending = first
    for number, start, body, end in _fields(data, first, last):
        if number == _RAW_DATA and end - body > SMALLEST_WEIGHT_BYTES:
            tensor.MergeFromString(data[pending:start])
            # The copy is aligned, and can be freed on its own once a rewrite replaces it.
            raw = np.frombuffer(data, np.uint8, end - body, body).copy()
            pending = end
    tensor.MergeFromString(data[pending:last])
    return raw


def _fields(data: mmap, position: int, last: int) -> Iterator[tuple[int, int, int, int]]:
    """Each length-delimited or scalar field's number, start, start of payload and end."""
    while position < last:
        key, body = _varint(data, position, last)
        kind = key & 7
        if kind == _DELIMITED:
            length, body = _varint(data, body, last)
            end = body + length
        elif kind == _VARINT:
            end = _varint(data, body, last)[1]
        elif kind in _FIXED_BYTES:
            end = body + _FIXED_BYTES[kind]
        else:
            raise DecodeError("unknown wire type")
        if end > last:
            raise DecodeError("a field runs past the end")
        yield (key >> 3 if kind == _DELIMITED else 0), position, body, end
        position = end


def _varint(data: mmap, position: int, last: int) -> tuple[int, int]:
    value = shift = 0
    while position < last and shift < 64:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
    raise DecodeError("a number runs past the end")


def _prefix(number: int, length: int) -> bytes:
    encoded = bytearray([number << 3 | _DELIMITED])
    while length >= 0x80:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])
