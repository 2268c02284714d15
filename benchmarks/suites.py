"""Which models each suite times, and beside which peers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import onnx

from tvm_ext.bench.peers import DEFAULT_PEERS, PLAIN_BUILD, Feeds
from tvm_ext.bench.results import RIVALS

from . import models
from .models.operators import OPERATORS

# Each model by name, made only when its turn comes.
Cases = dict[str, Callable[[], onnx.ModelProto | Path]]


@dataclass(frozen=True)
class Suite:
    """Some models, and the default settings for timing them."""

    cases: Cases
    peers: Sequence[str] = RIVALS
    rounds: int = 5
    round_seconds: float = 0.3
    feeds: Mapping[str, Callable[[], Feeds]] = field(default_factory=dict)  # else seeded ones


def suites(offline: bool, folder: Path | None) -> dict[str, Suite]:
    def named(*names: str) -> Cases:
        wanted = (name for name in names if not (offline and name == "minilm"))
        return {name: partial(models.build, name, offline) for name in wanted}

    def resized(name: str, batch: int, height: int, width: int) -> Cases:
        make = partial(models.classifier, name, offline, batch, (height, width))
        return {f"{name} {batch}x3x{height}x{width}": make}

    paths = sorted(folder.glob("*.onnx")) if folder else []
    files: Cases = {path.stem: partial(Path, path) for path in paths}
    grid: Cases = {
        f"lstm hidden {hidden} batch {batch}": partial(models.recurrent, "LSTM", hidden, batch)
        for hidden in (32, 64, 128, 256, 512)
        for batch in (1, 2, 8, 32)
    }
    odd = (
        resized("mobilenetv3_small", 8, 224, 224)
        | resized("resnet18", 8, 224, 224)
        | resized("mobilenetv3_small", 1, 197, 223)
        | resized("resnet18", 1, 97, 131)
        | named("tiny")
    )
    large = named(*models.CLASSIFIERS, "minilm")
    everyone = (PLAIN_BUILD, *DEFAULT_PEERS)
    return {
        "main": Suite(named("mobilenetv3_small", "mobilenetv3_large"), everyone),
        "full": Suite(large, everyone),
        "folder": Suite(files, rounds=3, round_seconds=0.2),
        "lstm": Suite(grid | named("gru", "rnn"), rounds=3, round_seconds=0.1),
        "int8": Suite(named(*(f"{name}_int8" for name in models.CLASSIFIERS))),
        "odd": Suite(odd),
        "operators": Suite(
            {name: each.model for name, each in OPERATORS.items()},
            peers=("onnxruntime",),
            rounds=3,
            round_seconds=0.1,
            feeds={name: each.feeds for name, each in OPERATORS.items()},
        ),
        "route": Suite(named("mobilenetv3_small", "resnet18"), ("stock", PLAIN_BUILD)),
        "memory": Suite(large),
        "cache": Suite(large),
        "rebatch": Suite(files or named("mobilenetv3_small", "minilm", "lstm")),
    }
