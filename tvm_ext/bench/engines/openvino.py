"""OpenVINO's CPU plugin, held to fp32 or at the precision that it chooses."""

import sys
from functools import partial

from ...errors import TvmExtError
from ..peers import Engine, Job, Run

# Importing OpenVINO reports usage to Intel, unless its telemetry package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
try:
    import openvino
except ImportError as error:
    raise TvmExtError("OpenVINO is not installed: pip install openvino") from error


def _build(job: Job, fp32: bool) -> Run:
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": job.threads}
    if fp32:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = openvino.Core().compile_model(job.path, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True).to_tuple())


_VERSION = openvino.__version__.partition("-")[0]
FP32 = Engine(_VERSION, partial(_build, fp32=True))
DEFAULT = Engine(_VERSION, partial(_build, fp32=False))
