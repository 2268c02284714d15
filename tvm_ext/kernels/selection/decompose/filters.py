"""The weights with which a point between pixels blends its neighbours."""

from ....graph.arrays import Array

# How many pixels each filter reaches on either side.
RADII = {"linear": 1, "cubic": 2}
CUBIC_COEFFICIENT = -0.75


def neighbours(place: Array, radius: int) -> Array:
    """The pixels within reach of each place, as floats on a new first axis."""
    return place.op("Floor") + (place.positions(2 * radius, place.rank, place.dtype) + (1 - radius))


def weights_at(distance: Array, mode: str, a: float = CUBIC_COEFFICIENT) -> Array:
    d = distance.op("Abs")
    if mode == "linear":
        return (1 - d).op("Max", 0)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = (((d - 5) * d + 8) * d - 4) * a
    return near.where(d <= 1, far.like(0).where(d >= 2, far))
