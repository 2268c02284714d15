"""int8 models as ONNX Runtime's static quantizer writes them."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

_CALIBRATION_SAMPLES = 4


class _SeededImages(quantization.CalibrationDataReader):
    def __init__(self, value: onnx.ValueInfoProto) -> None:
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        samples = np.random.default_rng(0).standard_normal((_CALIBRATION_SAMPLES, *shape))
        self._feeds = ({value.name: sample.astype(np.float32)} for sample in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantize(model: onnx.ModelProto) -> onnx.ModelProto:
    """QDQ form, uint8 activations and per-channel int8 weights, for a model with one float input.

    The calibration data is noise: the result is for timing and comparing engines, not for use.
    """
    with tempfile.TemporaryDirectory() as folder:
        source, folded, result = (Path(folder) / f"{n}.onnx" for n in ("fp32", "folded", "int8"))
        onnx.save(model, source)
        quantization.quant_pre_process(source, folded, skip_symbolic_shape=True)
        quantization.quantize_static(
            folded,
            result,
            _SeededImages(model.graph.input[0]),
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            # Without VNNI, x86 engines saturate on full-range weights and are no reference.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        return onnx.load(result)
