"""Fixtures: a small model with its right values, and TVM's RPC services."""

import functools
import os
import signal
import subprocess
import sys
from dataclasses import dataclass

import onnx
import pytest

import tvm_ext
from support import make_model, random_inputs, reference, weights


@dataclass
class Case:
    """A model, its file, inputs and the right outputs."""

    proto: onnx.ModelProto
    path: str
    feeds: dict
    expected: list

    def __post_init__(self):
        self.compiled = functools.cache(functools.partial(tvm_ext.compile, self.proto))


@pytest.fixture(scope="session")
def make_case(tmp_path_factory):
    def make(proto):
        path = tmp_path_factory.mktemp("model") / "net.onnx"
        onnx.save(proto, path)
        feeds = random_inputs(proto)
        return Case(proto, str(path), feeds, reference(proto, feeds))

    return make


@pytest.fixture(scope="session")
def net(make_case):
    """Two inputs, two outputs, and enough work for two threads."""
    proto = make_model(
        "(float[1,3,33,31] x, float[1,5] b) => (float[1,5] y, float[1,17,33,31] features)",
        """
        c = Conv <pads = [1,1,1,1]> (x, w)
        features = Relu(c)
        d = Conv <group = 17, strides = [2,2]> (features, k)
        p = GlobalAveragePool(d)
        f = Flatten(p)
        m = MatMul(f, v)
        y = Add(m, b)
        """,
        w=weights(17, 3, 3, 3),
        k=weights(17, 1, 3, 3),
        v=weights(17, 5),
    )
    return make_case(proto)


class Service:
    """One of TVM's RPC services on 127.0.0.1, in a process group of its own."""

    def __init__(self, constructor):
        code = (
            "import os, sys; from tvm.rpc import Server; from tvm.rpc.tracker import Tracker\n"
            f"service = {constructor}\n"
            "print(service.port, flush=True); sys.stdin.read(); os.killpg(0, 9)"
        )
        self.process = subprocess.Popen(
            [sys.executable, "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            env={**os.environ, "TVM_NUM_THREADS": "2"},
        )
        self.port = int(self.process.stdout.readline())
        self.address = f"127.0.0.1:{self.port}"

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def stop(self):
        if self.process.returncode is None:
            self.signal(signal.SIGKILL)
            self.process.communicate()


@pytest.fixture(scope="module")
def serve():
    started = []

    def start(kind="Server", options=""):
        started.append(Service(f"{kind}('127.0.0.1', 29100, 29300, silent=True, {options})"))
        return started[-1]

    yield start
    for service in started:
        service.stop()
