"""Reads the keys and choices of format version 1, whose keys are text.

That text leaves out some facts, such as dilations. So its key here has fewer facts than a layer's
own, and stands for every layer that agrees with them, as the text did.
"""

import ast
import re

from ..base import Choice
from .keys import Fact, Key

_SIZES = r"\d+(?:x\d+)*"
_LAYER = re.compile(
    rf"(?P<batch>\d+)x(?P<outputs>{_SIZES}) (?P<channels>\d+)->(?P<features>\d+)"
    rf"(?: in (?P<groups>\d+) groups)?(?: k(?P<kernel>{_SIZES}) s(?P<strides>{_SIZES}))?"
    r" (?P<weights>\w+)"
)
_WINDOW = re.compile(
    r"(?:expand (?P<expanded>\d+) \+ )?"
    r"(?P<name>depthwise|average pool|max pool|groups of (?P<group>\d+))"
    rf" (?P<shape>{_SIZES}) k(?P<kernel>{_SIZES}) s(?P<stride>\d+) (?P<total>\w+)"
)
_CELL = re.compile(r"(LSTM|GRU|RNN) (\d+)x(\d+)x(\d+)->(\d+) in (\d+)")
_FUSION = re.compile(r"(attention|gate|expansion) of (\[[\d(), ]*(?:None[\d(), ]*)*\]) (\w+)")
_OPERATIONS = {"average pool": "sum", "max pool": "largest"}
_TYPES = {"uint16": "bfloat16"}  # it was named for its bits


def read_key(text: str) -> Key:
    if found := _LAYER.fullmatch(text):
        return _layer_key(found)
    if found := _WINDOW.fullmatch(text):
        return _window_key(found)
    if found := _CELL.fullmatch(text):
        names = ("length", "batch", "features", "hidden", "stages")
        return Key.of("cell", op=found[1], **dict(zip(names, map(int, found.groups()[1:]))))
    if found := _FUSION.fullmatch(text):
        return Key.of(found[1], shapes=ast.literal_eval(found[2]), precision=found[3])
    raise ValueError(f"{text!r} describes no layer")


def read_choice(choice: Choice) -> Choice:
    weights = str(choice.get("weights"))
    return {**choice, "weights": _TYPES[weights]} if weights in _TYPES else choice


def _sizes(text: str) -> list[int]:
    return [int(size) for size in text.split("x")]


def _layer_key(found: re.Match[str]) -> Key:
    window: dict[str, Fact] = {}
    if found["kernel"]:
        window = {"kernel": _sizes(found["kernel"]), "strides": _sizes(found["strides"])}
    return Key.of(
        "layer",
        batch=int(found["batch"]),
        outputs=_sizes(found["outputs"]),
        groups=int(found["groups"] or 1),
        channels=int(found["channels"]),
        features=int(found["features"]),
        weights=_TYPES.get(found["weights"], found["weights"]),
        **window,
    )


def _window_key(found: re.Match[str]) -> Key:
    batch, rows, columns, channels = _sizes(found["shape"])
    return Key.of(
        "window",
        operation=_OPERATIONS.get(found["name"], "weighted"),
        batch=batch,
        outputs=[rows, columns],
        channels=channels,
        group=int(found["group"] or 1),
        expanded_from=int(found["expanded"]) if found["expanded"] else None,
        kernel=_sizes(found["kernel"]),
        row_stride=int(found["stride"]),
        total=found["total"],
    )
