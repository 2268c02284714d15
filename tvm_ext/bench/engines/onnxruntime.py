"""ONNX Runtime's CPU provider, with its default optimizations."""

from functools import partial

import onnxruntime as ort

from ..peers import Engine, Job, Run


def _build(job: Job) -> Run:
    options = ort.SessionOptions()
    options.intra_op_num_threads = job.threads
    session = ort.InferenceSession(job.path, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None)


ENGINE = Engine(ort.__version__, _build)
