"""The graph that every host shares: questions, edits and the rewrite driver."""

from .editor import Editor, drop_unread_initializers
from .ops import is_pure
from .query import (
    attribute,
    constant,
    consumers,
    dtype_of,
    is_op,
    is_shared,
    opset_of,
    producer,
    rank_of,
    sole_consumer,
    static_shape,
)
from .rules import Declined, GraphPass, Rule, require, rule, rule_pass

__all__ = [
    "Declined",
    "Editor",
    "GraphPass",
    "Rule",
    "attribute",
    "constant",
    "consumers",
    "drop_unread_initializers",
    "dtype_of",
    "is_op",
    "is_pure",
    "is_shared",
    "opset_of",
    "producer",
    "rank_of",
    "require",
    "rule",
    "rule_pass",
    "sole_consumer",
    "static_shape",
]
