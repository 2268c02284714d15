import json

import numpy as np
import pytest

import tvm_ext
from support import assert_close, make_model, random_inputs, reference, weights
from support.kernels import described, selected
from tvm_ext import compiler, tuning
from tvm_ext.kernels.convolution import Convolution
from tvm_ext.kernels.records import read_records, write_records
from tvm_ext.runtime.profile import profile

MODEL = make_model(
    "(float[48, 64] x) => (float[48, 48] y)", "t = MatMul(x, w) y = Relu(t)", w=weights(64, 48)
)
CPU = described(threads=1)


def site():
    return next(node.meta["site"] for node in selected(MODEL, CPU)[0] if "site" in node.meta)


def pretend_times(monkeypatch, *times):
    """Each comparison in turn finds the trial at these multiples of the best build's time."""
    ratios = iter(times)

    def compare(search, *builds):
        return [{site().key: 1.0}, *({site().key: next(ratios)} for _ in builds[1:])]

    monkeypatch.setattr(tuning._Search, "compare", compare)


def one_round(db):
    return list(tuning.tune(MODEL, db, minutes=1e-9, threads=1))[-1]


def test_a_confirmed_winner_is_kept_used_and_not_tried_again(tmp_path, monkeypatch):
    pretend_times(monkeypatch, 0.5, 0.5, 2.0)
    assert one_round(tmp_path).improved == 1
    one_round(tmp_path)
    record = read_records(tmp_path, CPU)[site().key]
    assert record["choice"] == record["tried"][0] != record["tried"][1]

    model = tvm_ext.compile(MODEL, threads=1, db=tmp_path)
    chosen = next(each for each in site().options if each.choice == record["choice"])
    assert model.report.kernels[0].reason == chosen.description != site().options[0].description
    feeds = random_inputs(MODEL)
    assert_close(model.run(feeds), reference(MODEL, feeds))


def test_a_lucky_measurement_is_not_kept(tmp_path, monkeypatch):
    pretend_times(monkeypatch, 0.5, 1.0)
    assert one_round(tmp_path).improved == 0


def test_a_wrong_candidate_is_not_kept(tmp_path, monkeypatch):
    pretend_times(monkeypatch, 0.5, 0.5)
    default, pack = site().options[0].choice, Convolution.pack
    monkeypatch.setattr(Convolution, "pack", lambda k, w: pack(k, w if k.choice == default else -w))
    assert one_round(tmp_path).improved == 0


def test_records_for_another_target_are_refused(tmp_path):
    write_records(tmp_path, described(threads=7), {})
    with pytest.raises(tvm_ext.TvmExtError, match=r"7 thread.*none for this target"):
        tvm_ext.compile(MODEL, threads=1, db=tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "not a tuning record"), (json.dumps({"version": 9, "layers": {}}), "Upgrade")],
)
def test_unreadable_records_are_refused(tmp_path, text, message):
    (tmp_path / "tuning-0.json").write_text(text)
    with pytest.raises(tvm_ext.TvmExtError, match=message):
        tvm_ext.compile(MODEL, threads=1, db=tmp_path)


def test_the_profile_has_a_row_for_each_kernel():
    graph, cpu, _ = compiler.prepare(MODEL, threads=2)
    (row,) = profile(graph, cpu, seconds=0)
    assert row.flops == 2 * 48 * 64 * 48 and np.isfinite(row.share_of_peak)
