"""A 5 x 5 median filter. Neighbouring patches share their sorted columns, so it is quicker than OpenCV's."""

import numba
import numpy as np

_Five = tuple[float, float, float, float, float]
_kernel = numba.njit(nogil=True, fastmath=True, cache=True)


@_kernel
def median_filter(picture: np.ndarray, filtered: np.ndarray) -> None:
    """float32 [H, W] into another. The picture's edge is repeated."""
    height, width = picture.shape
    ranks = np.empty((5, width + 4), np.float32)  # of each column's five values
    for y in range(height):
        _sort_columns(picture, max(y - 2, 0), max(y - 1, 0), y, min(y + 1, height - 1), min(y + 2, height - 1), ranks)
        for rank in range(5):
            ranks[rank, 0] = ranks[rank, 1] = ranks[rank, 2]
            ranks[rank, -1] = ranks[rank, -2] = ranks[rank, -3]
        _medians(ranks, filtered[y])


@_kernel
def _sort_columns(picture: np.ndarray, a: int, b: int, c: int, d: int, e: int, ranks: np.ndarray) -> None:
    for x in range(picture.shape[1]):
        column, at = (
            _sorted(picture[a, x], picture[b, x], picture[c, x], picture[d, x], picture[e, x]),
            np.uint64(x + 2),
        )
        ranks[0, at], ranks[1, at], ranks[2, at], ranks[3, at], ranks[4, at] = column


@_kernel
def _medians(ranks: np.ndarray, row: np.ndarray) -> None:
    """With its columns and rows in order, a patch's median is that of three values from the middle diagonals."""
    for x in range(len(row)):
        a, b, c, d, e = np.uint64(x), np.uint64(x + 1), np.uint64(x + 2), np.uint64(x + 3), np.uint64(x + 4)
        p = _sorted(ranks[0, a], ranks[0, b], ranks[0, c], ranks[0, d], ranks[0, e])
        q = _sorted(ranks[1, a], ranks[1, b], ranks[1, c], ranks[1, d], ranks[1, e])
        r = _sorted(ranks[2, a], ranks[2, b], ranks[2, c], ranks[2, d], ranks[2, e])
        s = _sorted(ranks[3, a], ranks[3, b], ranks[3, c], ranks[3, d], ranks[3, e])
        t = _sorted(ranks[4, a], ranks[4, b], ranks[4, c], ranks[4, d], ranks[4, e])
        above, below = max(p[3], q[2], r[1], s[0]), min(q[4], r[3], s[2], t[1])
        middle = _sorted(p[4], q[3], r[2], s[1], t[0])[2]
        row[x] = min(max(middle, min(above, below)), max(above, below))


@numba.njit(inline="always")
def _sorted(a: float, b: float, c: float, d: float, e: float) -> _Five:
    """By a sorting network."""
    a, b, d, e = min(a, b), max(a, b), min(d, e), max(d, e)
    c, e = min(c, e), max(c, e)
    c, d, b, e = min(c, d), max(c, d), min(b, e), max(b, e)
    a, d = min(a, d), max(a, d)
    a, c, b, d = min(a, c), max(a, c), min(b, d), max(b, d)
    return a, min(b, c), max(b, c), d, e
