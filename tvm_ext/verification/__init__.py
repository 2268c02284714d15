"""Checks that a rewritten model computes what the original did, and finds the rewrite at fault."""

from .baseline import Baseline, Verdict, blame, run_original
from .regions import Unverifiable

__all__ = ["Baseline", "Unverifiable", "Verdict", "blame", "run_original"]
