"""The direction of imports, and the table of rules."""

import ast
import importlib.util
from pathlib import Path

from tvm_ext import pipeline

ROOT = Path(__file__).parents[2]
# What each part may not import. Everything may import what is not listed for it.
ABOVE_PIPELINE = {"cli", "relay", "relax", "onnx", "compiler"}
ABOVE_PASSES = ABOVE_PIPELINE | {"pipeline", "passes"}
FORBIDDEN = {
    "graph": ABOVE_PASSES | {"kernels", "profiles", "targets", "hosts", "runtime", "tvm"},
    "profiles": ABOVE_PASSES | {"kernels", "tvm"},
    "targets": ABOVE_PASSES | {"kernels"},
    "kernels": ABOVE_PASSES,
    "hosts": ABOVE_PASSES,
    "passes": ABOVE_PIPELINE | {"pipeline", "kernels", "tvm"},
    "pipeline": ABOVE_PIPELINE,
}


def imports():
    """For each import: the file, the part that it is in, and the part that it names."""
    for path in (*ROOT.glob("tvm_ext/**/*.py"), *ROOT.glob("passes/**/*.py")):
        parts = path.relative_to(ROOT).with_suffix("").parts
        parts = parts if parts[0] == "tvm_ext" else ("tvm_ext", *parts)
        for node in ast.walk(ast.parse(path.read_text())):
            names = []
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, ".".join(parts[:-1]))
                names = [f"{base}.{alias.name}" for alias in node.names]
            for top, *rest in (name.split(".") for name in names):
                if top == "tvm" or (top == "tvm_ext" and rest):
                    yield str(path.relative_to(ROOT)), parts[1], "tvm" if top == "tvm" else rest[0]


def test_imports_point_one_way():
    wrong = {
        (path, target)
        for path, part, target in imports()
        if target != part and target in FORBIDDEN.get(part, {"passes"})
    }
    assert not wrong


def test_the_table_lists_every_rule():
    table = (ROOT / "docs/passes.md").read_text()
    passes = [*pipeline.simplify(), pipeline.flatten_products()]
    rows = {f"| `{rule.name}` | {rule.summary} |" for each in passes for rule in each.rules}
    assert rows == {line for line in table.splitlines() if "  →  " in line and line[0] == "|"}
    assert all(f"`{each.name}`" in table for each in passes)
