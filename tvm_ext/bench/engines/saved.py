"""A model that we compiled and saved earlier. It runs without TVM or ONNX."""

from ...runtime.model import load
from ..peers import Engine

ENGINE = Engine("saved model", lambda job: load(job.path).run)
