"""The types of number that kernels load, compute and store."""

import math
from enum import Enum

import ml_dtypes
import numpy as np
import numpy.typing as npt


class Kind(Enum):
    FLOAT = "float"
    SIGNED = "signed"
    UNSIGNED = "unsigned"
    BOOL = "bool"


class DType:
    """A type of number. Each exists once, so compare them with `is`."""

    __slots__ = ("bits", "kind", "name", "numpy")

    def __init__(self, scalar: type, kind: Kind, bits: int) -> None:
        self.numpy: np.dtype = np.dtype(scalar)
        self.name = self.numpy.name  # which is TVM's name too
        self.kind = kind
        self.bits = bits
        _BY_NUMPY[self.numpy] = self

    @staticmethod
    def of(dtype: npt.DTypeLike) -> "DType":
        """The type that NumPy knows by this name or dtype."""
        if (known := _BY_NUMPY.get(np.dtype(dtype))) is None:
            raise ValueError(f"there is no DType for {np.dtype(dtype)}")
        return known

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()  # a copy must be the same object

    @property
    def is_float(self) -> bool:
        return self.kind is Kind.FLOAT

    @property
    def is_unsigned(self) -> bool:
        return self.kind is Kind.UNSIGNED

    @property
    def size(self) -> int:
        """Bytes in one element. A narrower type has none of its own: see `bytes_for`."""
        if self.bits % 8:
            raise ValueError(f"an element of {self} is not a whole number of bytes")
        return self.bits // 8

    def bytes_for(self, count: int) -> int:
        return -(-count * self.bits // 8)

    @property
    def lowest(self) -> float:
        return -math.inf if self.is_float else int(ml_dtypes.iinfo(self.numpy).min)

    @property
    def highest(self) -> float:
        return math.inf if self.is_float else int(ml_dtypes.iinfo(self.numpy).max)

    def nearest(self, number: float) -> float:
        """The number as this type holds it: a rounded float, or a truncated int."""
        return float(self.numpy.type(number)) if self.is_float else int(number)


_BY_NUMPY: dict[np.dtype, DType] = {}

BOOL = DType(np.bool_, Kind.BOOL, 8)
FLOAT16 = DType(np.float16, Kind.FLOAT, 16)
BFLOAT16 = DType(ml_dtypes.bfloat16, Kind.FLOAT, 16)
FLOAT32 = DType(np.float32, Kind.FLOAT, 32)
FLOAT64 = DType(np.float64, Kind.FLOAT, 64)
INT4 = DType(ml_dtypes.int4, Kind.SIGNED, 4)
INT8 = DType(np.int8, Kind.SIGNED, 8)
INT16 = DType(np.int16, Kind.SIGNED, 16)
INT32 = DType(np.int32, Kind.SIGNED, 32)
INT64 = DType(np.int64, Kind.SIGNED, 64)
UINT4 = DType(ml_dtypes.uint4, Kind.UNSIGNED, 4)
UINT8 = DType(np.uint8, Kind.UNSIGNED, 8)
UINT16 = DType(np.uint16, Kind.UNSIGNED, 16)
UINT32 = DType(np.uint32, Kind.UNSIGNED, 32)
UINT64 = DType(np.uint64, Kind.UNSIGNED, 64)
