"""Write benchmark models to a folder: `python -m benchmarks.models FOLDER [NAME ...]`."""

import argparse
from pathlib import Path

import onnx

from . import NAMES, build


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"of: {', '.join(NAMES)}")
    parser.add_argument("--offline", action="store_true", help="use seeded weights")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"unknown model {min(unknown)!r}; choose from {', '.join(NAMES)}")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or [n for n in NAMES if not (options.offline and n == "minilm")]:
        path = options.folder / f"{name}.onnx"
        onnx.save(build(name, options.offline), path)
        print(path)


if __name__ == "__main__":
    main()
