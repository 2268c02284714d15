import json
import shutil
import signal
import socket
from dataclasses import replace

import pytest
import tvm.rpc

from benchmarks import board as suite
from support import assert_close
from tvm_ext.bench.on_board import load_stock
from tvm_ext.errors import TvmExtError
from tvm_ext.runtime.rpc import Board
from tvm_ext.targets import machine, resolve


@pytest.fixture(scope="module")
def board(serve):
    with Board(serve().address) as board:
        yield board


def test_run_and_time(net, board):
    for count in (2, 1):
        remote = board.load(net.compiled(threads=count))
        assert_close(remote.run(net.feeds), net.expected)
    seconds = remote.time(net.feeds, rounds=2, round_seconds=0.001)
    assert len(seconds) == 2
    assert min(seconds) > 0


def test_stock_tvm_beside_ours(net, board):
    stock = load_stock(board, net.proto, resolve("host", threads=1))
    assert_close(stock.run(net.feeds), net.expected)
    assert stock.time(net.feeds, rounds=1, round_seconds=0.001)[0] > 0


def test_wrong_architecture_is_refused(net, board):
    assert board.arch == machine.arch()
    with pytest.raises(TvmExtError, match=f"is {board.arch}, not hexagon"):
        board.require_runs(resolve("hexagon-v66"))


def test_missing_instructions_are_refused(net, board, monkeypatch):
    compiled = net.compiled(threads=1)
    monkeypatch.setattr(compiled, "cpu", replace(compiled.cpu, features=frozenset({"future"})))
    with pytest.raises(TvmExtError, match="lacks future"):
        board.load(compiled)


def test_tracker_then_a_board_that_dies(net, serve):
    tracker = serve("Tracker")
    server = serve(options=f"key='pi', tracker_addr=('127.0.0.1', {tracker.port})")
    tvm.rpc.connect_tracker("127.0.0.1", tracker.port).request("pi")  # Waits until it has joined.
    with pytest.raises(TvmExtError, match=r"no board with the key 'pie'\. Did you mean 'pi'"):
        Board(tracker.address, key="pie")
    with Board(tracker.address, key="pi") as board:
        remote = board.load(net.compiled(threads=1))
        assert_close(remote.run(net.feeds), net.expected)
        server.stop()
        with pytest.raises(TvmExtError, match=r"Lost pi through .* while running the model"):
            remote.run(net.feeds)
        with pytest.raises(TvmExtError, match="is closed"):
            remote.run(net.feeds)


def test_a_board_that_hangs(net, serve):
    server = serve()
    with Board(server.address) as board:
        remote = board.load(net.compiled(threads=1))
        server.signal(signal.SIGSTOP)
        board.timeout = 0.2
        with pytest.raises(TvmExtError, match=r"No answer .* in 0.2 s while running the model"):
            remote.run(net.feeds)


def test_refused_connection():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(TvmExtError, match=r"cannot connect.*rpc_server"):
            Board(f"127.0.0.1:{held.getsockname()[1]}")


@pytest.mark.parametrize("address", ["board", ":9090", "board:port", "board:70000"])
def test_bad_addresses(address):
    with pytest.raises(TvmExtError, match="like board:9090"):
        Board(address)


def test_the_suite_keeps_finished_results(net, serve, tmp_path, monkeypatch):
    server, measure = serve(), suite.measure
    for name in ("first", "second"):
        shutil.copy(net.path, tmp_path / f"{name}.onnx")

    def measure_and_switch_off(*arguments):
        result = measure(*arguments)
        server.stop()
        return result

    monkeypatch.setattr(suite, "measure", measure_and_switch_off)
    line = f"--target host --rpc {server.address} --threads 1 --peers none --round-seconds 0.001"
    options = ["folder", str(tmp_path), "--output", str(tmp_path), *line.split()]
    with pytest.raises(TvmExtError, match="cannot connect"):
        suite.run(suite.parse_arguments(options))
    [kept] = json.loads((tmp_path / "board-folder.json").read_text())["results"]
    assert (kept["model"], len(kept["engines"]["tvm-ext"]["rounds"])) == ("first", 5)
