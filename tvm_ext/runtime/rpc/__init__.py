"""Models on a board, through TVM's RPC."""

from .board import Board

__all__ = ["Board"]
