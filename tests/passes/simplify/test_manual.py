"""The manual's table of rules."""

from pathlib import Path

from tvm_ext.passes.simplify import FLATTEN_PRODUCTS, SIMPLIFY
from tvm_ext.passes.spell_out import SPELL_OUT

ROOT = Path(__file__).parents[3]


def test_the_table_lists_every_rule():
    table = (ROOT / "docs/passes.md").read_text()
    passes = [*SIMPLIFY, FLATTEN_PRODUCTS, SPELL_OUT]
    rows = {f"| `{rule.name}` | {rule.summary} |" for each in passes for rule in each.rules}
    assert rows == {line for line in table.splitlines() if "  →  " in line and line[0] == "|"}
    assert all(f"`{each.name}`" in table for each in passes)
