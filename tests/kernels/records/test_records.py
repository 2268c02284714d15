"""The keys of tuning records, and records that the first release wrote."""

import json
import lzma
from pathlib import Path

import pytest

import tvm_ext
from support import assert_close, random_inputs, reference, stored, weights
from support.kernels import kernels_of, model_of, selected
from tvm_ext import targets
from tvm_ext.kernels.records import FUSED, SEPARATE, VERSION, Record, read_records, update_records

CPU = targets.resolve("x86-avx2", 1)
RELEASED = Path(__file__).parents[2] / "routes" / "stored" / "tuning-7c60d4a527d7.json.xz"


def sites(model, **options):
    graph, _ = selected(model, CPU, **options)
    return [node.meta["site"] for node in graph if "site" in node.meta]


def conv(settings, size, window):
    w = weights(8, 1 if "group" in settings else 8, *window)
    return model_of(f"y = Conv<{settings}>(x, w)", {"x": [1, 8, *size]}, w=w)[0]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("strides=[1]", [22], [3]), ("strides=[1]", [24], [5])),
        (("strides=[1]", [22], [3]), ("strides=[2]", [41], [3])),
        (
            ("pads=[1, 1, 1, 1]", [9, 9], [3, 3]),
            ("pads=[2, 2, 2, 2], dilations=[2, 2]", [9, 9], [3, 3]),
        ),
        (("group=8", [9, 9], [3, 3]), ("group=8, dilations=[1, 2]", [9, 11], [3, 3])),
        (("group=8", [9, 9], [3, 3]), ("group=8, strides=[1, 2]", [9, 15], [3, 3])),
    ],
)
def test_layers_with_one_description_do_not_share_a_record(one, other, tmp_path):
    (first,), (second,) = sites(conv(*one)), sites(conv(*other))
    assert first.chosen.description.split("[")[0] == second.chosen.description.split("[")[0]
    update_records(tmp_path, CPU, {first.key: Record(first.options[-1].choice)})
    records = read_records(tmp_path, CPU)
    assert records.find(first.key).choice == first.options[-1].choice
    assert records.find(second.key) == Record()


@pytest.fixture
def released(tmp_path):
    (tmp_path / RELEASED.stem).write_bytes(lzma.decompress(RELEASED.read_bytes()))
    return tmp_path


# The layers to which the first release gave other options with that file than without it.
TUNED = {
    "fp32": [
        "conv 1x81 24->8 [1 vectors, block 27, rows]",
        "groups of 2 1x9x9x8 k1x1 s1 [tile 5, strip 9, chunk 16, rows]",
        "conv 1x9x9 4->3 in 2 groups k3x3 s1x1 [1 vectors, block 3, rows]",
        "conv 3x26 4->5 [1 vectors, block 9, rows]",
        "recurrent 3x5x8 [3 vectors, split 1x1]",
    ],
    "bf16": [
        "mul 81x24",
        "expand 24 + groups of 2 1x9x9x8 k1x1 s1 [tile 9, strip 9, chunk 8, rows]",
        "conv 1x9x9 4->3 in 2 groups k3x3 s1x1 [1 vectors of bf16, block 3, rows]",
        "recurrent 3x5x8 [3 vectors, split 1x1]",
    ],
}


def changed_kernels(db, precision):
    default, tuned = (
        kernels_of(selected(stored.tuned(), CPU, precision=precision, choices=each)[0])
        for each in (None, db)
    )
    usual = {kernel.description for kernel in default}
    return [kernel.description for kernel in tuned if kernel.description not in usual]


@pytest.mark.parametrize("precision", TUNED)
def test_version_1_gives_the_kernels_that_it_gave(released, precision):
    before = (released / RELEASED.stem).read_bytes()
    assert changed_kernels(released, precision) == TUNED[precision]
    assert (released / RELEASED.stem).read_bytes() == before


@pytest.mark.skipif("avx2" not in (targets.machine.features() or ()), reason="needs AVX2")
def test_version_1_gives_right_values(released):
    model = stored.tuned()
    feeds = random_inputs(model)
    outputs = tvm_ext.compile(model, "x86-avx2", threads=1, db=released).run(feeds)
    assert_close(outputs, reference(model, feeds), 1e-4)


def test_every_record_of_version_1_finds_its_layer(released):
    written = json.loads((released / RELEASED.stem).read_bytes())["layers"]
    records = read_records(released, CPU)
    assert [len(each.tried) for each in records.values()] == [
        len(x["tried"]) for x in written.values()
    ]
    found, offered = [], [SEPARATE, FUSED]
    for precision in TUNED:
        graph, _ = selected(stored.tuned(), CPU, precision=precision, choices=released)
        for node in graph:
            found += map(records.find, node.meta.get("fusions", ()))
            if site := node.meta.get("site"):
                found.append(records.find(site.key))
                offered += [option.choice for option in site.options]
    assert {id(each) for each in records.values()} <= {id(each) for each in found}
    assert all(choice in offered for each in records.values() for choice in each.tried)


def test_adding_to_version_1_keeps_all_of_it(released):
    before = read_records(released, CPU)
    site = next(each for each in sites(stored.tuned()) if not before.find(each.key).choice)
    new = {site.key: Record(site.options[0].choice)}
    update_records(released, CPU, new)
    (file,) = released.iterdir()
    assert json.loads(file.read_bytes())["version"] == VERSION
    assert dict(read_records(released, CPU)) == {**before, **new}
    assert changed_kernels(released, "fp32") == TUNED["fp32"]


def test_a_key_that_version_1_never_had_is_refused(released):
    file = released / RELEASED.stem
    file.write_text(file.read_text().replace("max pool", "min pool"))
    with pytest.raises(tvm_ext.TvmExtError, match=r"not a tuning record.*min pool"):
        read_records(released, CPU)
