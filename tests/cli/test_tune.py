"""`tvm-ext tune` as users run it: stopped half way, and on a board."""

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import tvm.rpc

import tvm_ext
from support import assert_close
from tvm_ext import targets
from tvm_ext.kernels.records import read_records
from tvm_ext.runtime.rpc import Board


def command(net, db, *options):
    return [
        sys.executable,
        "-m",
        "tvm_ext.cli",
        "tune",
        net.path,
        "--db",
        db,
        "--threads",
        "1",
        *options,
    ]


def tried(db):
    return {key: each.tried for key, each in read_records(db, targets.resolve("host", 1)).items()}


def test_it_goes_on_after_ctrl_c(net, tmp_path):
    with subprocess.Popen(
        command(net, tmp_path),
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as tuner:
        assert " 0 trials" in tuner.stdout.readline()
        trials = int(tuner.stdout.readline().split()[2])
        tuner.send_signal(signal.SIGINT)
        assert "the same command goes on" in tuner.stdout.read()
    before = tried(tmp_path)
    assert tuner.returncode == 130 and sum(map(len, before.values())) >= trials > 0

    subprocess.run(command(net, tmp_path, "--minutes", "1e-9"), check=True)
    after = tried(tmp_path)
    assert sum(map(len, after.values())) > sum(map(len, before.values()))
    for key, choices in before.items():
        assert after[key][: len(choices)] == choices
        assert not any(each in choices for each in after[key][len(choices) :])


def test_through_a_tracker(net, serve, tmp_path):
    tracker = serve("Tracker")
    serve(options=f"key='pi', tracker_addr=('127.0.0.1', {tracker.port})")
    tvm.rpc.connect_tracker("127.0.0.1", tracker.port).request("pi")  # Waits until it has joined.
    options = "--minutes", "1e-9", "--rpc", tracker.address, "--key", "pi"
    subprocess.run(command(net, tmp_path, *options), check=True)
    assert tried(tmp_path)
    assert_close(tvm_ext.compile(net.proto, threads=1, db=tmp_path).run(net.feeds), net.expected)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the server's memory maps")
def test_a_board_is_rid_of_the_candidates_that_were_dropped(net, serve):
    server = serve()
    with Board(server.address) as board:
        kept = board.load(net.compiled(threads=1))
        for _ in range(3):
            board.load(net.compiled(threads=1)).run(net.feeds)
        family = psutil.Process(server.process.pid).children(recursive=True)
        loaded = {
            Path(m.path) for each in family for m in each.memory_maps() if "/model-" in m.path
        }
        assert len(loaded) == 2 and loaded == set(min(loaded).parent.glob("model-*"))
        assert_close(kept.run(net.feeds), net.expected)
