import json

import numpy as np
import pytest

import tvm_ext
from support import assert_close, make_model, random_inputs, reference, weights
from support.kernels import described, model_of, selected
from tvm_ext import tuning
from tvm_ext.bench.tvm_build import import_onnx
from tvm_ext.codegen.clocks import profile
from tvm_ext.compiler import driver as compiler
from tvm_ext.compiler import tvm_passes
from tvm_ext.compiler.options import CompileOptions
from tvm_ext.kernels.convolution import Convolution
from tvm_ext.kernels.records import SEPARATE, Key, Record, read_records, update_records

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
        return [
            dict.fromkeys([site().key, tuning._WHOLE_MODEL], t)
            for t in (1, *(next(ratios) for _ in builds[1:]))
        ]

    monkeypatch.setattr(tuning._Search, "compare", compare)


def one_round(db):
    return list(tuning.tune(MODEL, db, minutes=1e-9, threads=1))[-1]


def test_a_confirmed_winner_is_kept_used_and_not_tried_again(tmp_path, monkeypatch):
    pretend_times(monkeypatch, 0.5, 0.5, 0.8, 2.0)
    progress = one_round(tmp_path)
    assert (progress.improved, progress.speedup) == (1, 1 / 0.8)
    one_round(tmp_path)
    record = read_records(tmp_path, CPU)[site().key]
    assert record.choice == record.tried[0] != record.tried[1]

    model = tvm_ext.compile(MODEL, threads=1, db=tmp_path)
    chosen = next(each for each in site().options if each.choice == record.choice)
    assert model.report.kernels[0].reason == chosen.description != site().options[0].description
    feeds = random_inputs(MODEL)
    assert_close(model.run(feeds), reference(MODEL, feeds))


def test_a_lucky_measurement_is_not_kept(tmp_path, monkeypatch):
    pretend_times(monkeypatch, 0.5, 1.0)
    assert one_round(tmp_path).improved == 0


def test_a_wrong_candidate_is_not_kept(tmp_path, monkeypatch):
    pretend_times(monkeypatch, 0.5, 0.5, 0.5)
    default, pack = site().options[0].choice, Convolution.pack
    monkeypatch.setattr(Convolution, "pack", lambda k, w: pack(k, w if k.choice == default else -w))
    assert one_round(tmp_path).improved == 0


def test_outputs_that_are_not_finite_do_not_blind_the_check(tmp_path, monkeypatch):
    model, _ = model_of("t = MatMul(x, w) y = Log(t)", {"x": [48, 64]}, w=np.abs(weights(64, 48)))
    pretend_times(monkeypatch, 0.5, 0.5, 0.5)
    default, pack = site().options[0].choice, Convolution.pack
    monkeypatch.setattr(Convolution, "pack", lambda k, w: pack(k, w if k.choice == default else -w))
    assert list(tuning.tune(model, tmp_path, minutes=1e-9, threads=1))[-1].improved == 0


def test_a_batch_is_tuned_at_its_own_shapes(tmp_path):
    model, _ = model_of("y = MatMul(x, w)", {"x": [1, 64]}, w=weights(64, 48))
    list(tuning.tune(model, tmp_path, minutes=1e-9, threads=1, batch=48))
    assert read_records(tmp_path, CPU).keys() == {site().key}


def test_the_pipeline_pass_uses_the_records(tmp_path):
    chosen = site().options[-1]
    update_records(tmp_path, CPU, {site().key: Record(chosen.choice)})
    with tvm_ext.explain() as report:
        tvm_passes.pipeline("host", threads=1, db=tmp_path)(import_onnx(MODEL))
    assert [event.reason for event in report.kernels] == [chosen.description]


def test_records_for_another_target_are_refused(tmp_path):
    update_records(tmp_path, described(threads=7), {})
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
    options = CompileOptions(threads=2)
    (row,) = profile(
        compiler.kernel_graph(MODEL, options), options.cpu, random_inputs(MODEL), seconds=0
    )
    assert row.flops == 2 * 48 * 64 * 48 and np.isfinite(row.share_of_peak)


BLOCK = model_of(
    """x = Transpose<perm=[0, 3, 1, 2]>(given) e = Conv(x, we) d = Conv<group=24>(e, wd)
    m = GlobalAveragePool(d) g = Conv(m, wg) gated = Mul(d, g) p = Conv(gated, wp)
    s = MatMul(p, p) n = Softmax(s) y = MatMul(n, p)""",
    {"given": weights(1, 9, 9, 8) / 4},
    we=weights(24, 8, 1, 1),
    wd=weights(24, 1, 3, 3),
    wg=weights(24, 24, 1, 1),
    wp=weights(8, 24, 1, 1),
)


@pytest.mark.parametrize("kind", ["expansion", "gate", "attention"])
def test_a_fusion_that_is_slower_is_undone(tmp_path, monkeypatch, kind):
    def compare(search, *builds):
        def seconds(built):
            undone = sum(k.kind == kind and v.choice == SEPARATE for k, v in built.records.items())
            own = {key: 1 - undone / 2 * (key.kind == kind) for key in built.options}
            return own | {tuning._WHOLE_MODEL: sum(own[key] for key in built.fusions)}

        return list(map(seconds, builds))

    monkeypatch.setattr(tuning._Search, "compare", compare)
    model, feeds = BLOCK
    assert list(tuning.tune(model, tmp_path, minutes=1e-9, threads=1))[-1].improved == 1
    default, tuned = (tvm_ext.compile(model, threads=1, db=db) for db in (None, tmp_path))
    assert len(tuned.report.kernels) == len(default.report.kernels) + 1 + (kind == "attention")
    assert_close(tuned.run(feeds), reference(model, feeds))


def test_two_tuners_can_share_a_database(tmp_path, monkeypatch):
    pretend_times(monkeypatch, 2.0)
    rounds = tuning.tune(MODEL, tmp_path, minutes=1e-9, threads=1)
    next(rounds)
    other = Key.of("layer", batch=77)
    update_records(tmp_path, CPU, {other: Record({"block": 3})})
    list(rounds)
    assert read_records(tmp_path, CPU).keys() == {other, site().key}
