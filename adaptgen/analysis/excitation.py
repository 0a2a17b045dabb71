"""How well a record of regressors excites the estimates, and which combinations it leaves open."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from adaptgen.algebra.floats import Array
from adaptgen.errors import AdaptgenError

TOLERANCE = 5e-6
"""The rounding of a number with six digits. With columns of length one, a singular value below it counts as zero."""
_SHARE = 0.01  # of the record's mean rate of information, which every window must reach in every direction
_BLOCKS = 1024


@dataclass(frozen=True)
class Excitation:
    kind: Literal["persistent", "finite", "partial", "none"]
    level: float
    """α in G ⪰ αI: over every window if the kind is persistent, and otherwise over the whole record."""
    window: float
    """The length of that window or record."""
    unidentified: list[str]


def gramian(
    regressors: ArrayLike, window: float | None = None, *, time: ArrayLike | None = None, dt: float | None = None
) -> Array:
    """G = Σ φφᵀ·dt. With `window`, one G for each sample at which a whole window starts."""
    rows, steps = _weighted(regressors, time, dt)
    if window is None:
        return np.tensordot(rows, rows, ((0, 1), (0, 1)))
    return _Windows(rows, steps).sums(_read_window(window, steps))[0]


def excitation(
    regressors: ArrayLike,
    names: Sequence[str] | None = None,
    *,
    window: float | None = None,
    time: ArrayLike | None = None,
    dt: float | None = None,
    tolerance: float = TOLERANCE,
) -> Excitation:
    """Classifies a record. Without `window`, the shortest that excites is sought, up to a quarter of the record."""
    rows, steps = _weighted(regressors, time, dt)
    if window is None:
        length = math.ceil(len(rows) / _BLOCKS)
        steps = np.add.reduceat(steps, np.arange(0, len(rows), length))
        rows = np.pad(rows, [(0, -len(rows) % length), (0, 0), (0, 0)]).reshape(len(steps), -1, rows.shape[2])
    return _classify(rows, steps, names, window, tolerance)


def classify(
    roots: Sequence[ArrayLike],
    durations: ArrayLike,
    names: Sequence[str] | None = None,
    *,
    window: float | None = None,
    tolerance: float = TOLERANCE,
) -> Excitation:
    """The same from consecutive blocks of a record, each with rootᵀroot as its Gramian. Windows start at blocks."""
    factors, steps = [read_array(root, "a root", 2, empty=True) for root in roots], read_array(durations, "durations")
    if len({factor.shape[1] for factor in factors}) != 1 or steps.shape != (len(factors),):
        raise AdaptgenError("the roots and durations do not fit", "give roots of one width, and a duration for each")
    if steps.min() < 0 or not steps.any():
        raise AdaptgenError("a duration is negative, or all are zero", "give the length of each block")
    height = max(1, *map(len, factors))
    blocks = np.stack([np.pad(factor, [(0, height - len(factor)), (0, 0)]) for factor in factors])
    return _classify(blocks, steps, names, window, tolerance)


def unidentified(root: ArrayLike, names: Sequence[str] | None = None, *, tolerance: float = TOLERANCE) -> list[str]:
    """The directions in which the estimates can move without changing the fit. rootᵀroot is the Gramian.

    >>> unidentified([[2, 1, 0], [4, 2, 0]], ["a", "b", "c"])
    ['a - 2*b', 'c']
    """
    return _written(_null_space(read_array(root, "the root", 2), tolerance)[0], names)


def identified(root: ArrayLike, names: Sequence[str] | None = None, *, tolerance: float = TOLERANCE) -> list[str]:
    """The combinations of estimates that have the same value in every best fit.

    >>> identified([[2, 1, 0], [4, 2, 0]], ["a", "b", "c"])
    ['a + 0.5*b']
    """
    directions, pivots = _null_space(read_array(root, "the root", 2), tolerance)
    combinations = np.eye(directions.shape[1])
    combinations[:, pivots] -= directions.T
    return _written(np.delete(combinations, pivots, axis=0), names)


def read_array(value: ArrayLike, what: str, *dimensions: int, empty: bool = False) -> Array:
    """Finite real numbers, with one of those counts of axes if any is given."""
    try:
        if np.iscomplexobj(value):
            raise TypeError
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise AdaptgenError(f"{what} cannot be read as real numbers", "give a rectangular array of them") from None
    if (dimensions and array.ndim not in dimensions) or not (array.size or empty):
        wanted = " or ".join(("a number", "a vector", "a matrix", "an array with 3 axes")[each] for each in dimensions)
        raise AdaptgenError(f"the shape of {what} is {array.shape}", f"give {wanted or 'an array'}, not empty")
    if not (finite := np.isfinite(array)).all():
        where = f" at index {np.argwhere(~finite)[0].tolist()}" if array.ndim else ""
        raise AdaptgenError(f"{what}: {array[~finite][0]}{where} is not finite", "leave it out, or give a number")
    return array


def read_size(value: float, what: str, zero: bool = False) -> float:
    size = float(read_array(value, what, 0))
    if size < 0 or not (size or zero):
        raise AdaptgenError(f"{what} is {size:g}", f"give a number that is {'not negative' if zero else 'positive'}")
    return size


def read_regressors(regressors: ArrayLike) -> Array:
    """As (samples, equations, n). A vector is the record of a single regressor."""
    array = read_array(regressors, "the regressors", 1, 2, 3)
    return array if array.ndim == 3 else array.reshape(len(array), 1, -1)


def triangle(rows: Array) -> Array:
    """The square upper triangular R with RᵀR = rowsᵀrows. It keeps the digits that forming that product loses."""
    root = np.asarray(np.linalg.qr(rows.reshape(-1, rows.shape[-1]), mode="r"))
    return np.pad(root, [(0, root.shape[1] - len(root)), (0, 0)])


def _weighted(regressors: ArrayLike, time: ArrayLike | None, dt: float | None) -> tuple[Array, Array]:
    """φ·√dt and dt. A sample lasts until the next, and the last as long as the one before it."""
    rows = read_regressors(regressors)
    if time is None:
        steps = np.full(len(rows), 1.0 if dt is None else read_size(dt, "dt"))
    elif dt is not None:
        raise AdaptgenError("both time and dt are given", "give one of them")
    else:
        steps = np.diff(read_array(time, "time", 1))
        if len(steps) + 1 != len(rows):
            raise AdaptgenError(f"there are {len(steps) + 1} times for {len(rows)} samples", "give one for each")
        if not steps.any():
            raise AdaptgenError("time does not advance", "give dt instead")
        if steps.min() < 0:
            raise AdaptgenError(f"time runs backwards at index {np.argmax(steps < 0) + 1}", "sort the samples")
        steps = np.append(steps, steps[-1])
    return rows * np.sqrt(steps)[:, None, None], steps


def _read_window(window: float, steps: Array) -> float:
    if (length := read_size(window, "the window")) > steps.sum() * (1 + 1e-9):
        raise AdaptgenError(f"the window is {length:g}, and the record only {steps.sum():g}", "use a shorter window")
    return min(length, float(steps.sum()))


def _running_sums(terms: Array) -> Array:
    """From zero on, and beside them the sums of their rounding errors, so that a loud past cannot hide a quiet one."""
    sums = np.zeros((2, len(terms) + 1, *terms.shape[1:]))
    before, after = sums[0, :-1], np.cumsum(terms, axis=0, out=sums[0, 1:])
    added = after - before
    np.cumsum((before - (after - added)) + (terms - added), axis=0, out=sums[1, 1:])
    return sums


class _Windows:
    def __init__(self, blocks: Array, steps: Array) -> None:
        self._sums, self._edges = _running_sums(blocks.transpose(0, 2, 1) @ blocks), _running_sums(steps).sum(axis=0)

    def sums(self, window: float) -> tuple[Array, Array]:
        """The Gramian and the length of the fewest blocks that cover the window, from each block on."""
        edges = self._edges
        ends = np.searchsorted(edges, edges + window * (1 - 1e-7))
        ends = np.maximum(ends, np.arange(len(edges)) + 1)
        ends = ends[ends < len(edges)]
        return (self._sums[:, ends] - self._sums[:, : len(ends)]).sum(axis=0), edges[ends] - edges[: len(ends)]


def _classify(
    blocks: Array, steps: Array, names: Sequence[str] | None, window: float | None, tolerance: float
) -> Excitation:
    root, whole = triangle(blocks), float(steps.sum())
    if window is None:
        halvings = int(math.log2(max(len(steps), 2)))
        lengths = [whole / 2**k for k in range(halvings, 1, -1)]
    else:
        lengths = [_read_window(window, steps)]
    if flat := unidentified(root, names, tolerance=tolerance):
        return Excitation("partial" if len(flat) < len(root) else "none", 0.0, whole, flat)
    # In these coordinates the whole record's Gramian is I, so neither units nor a poor condition matter.
    inverse = scipy.linalg.solve_triangular(root, np.eye(len(root)))
    windows = _Windows(blocks @ inverse, steps)
    for length in lengths:
        sums, spans = windows.sums(length)
        is_rich = (np.linalg.eigvalsh(sums)[:, 0] > _SHARE * spans / whole).all()
        if is_rich and (window is not None or spans.max() <= whole / 2):
            covariances = inverse @ np.linalg.inv(sums) @ inverse.T
            return Excitation("persistent", float(1 / np.linalg.eigvalsh(covariances).max()), float(spans.max()), [])
    return Excitation("finite", float(np.linalg.norm(inverse, 2) ** -2), whole, [])


def _null_space(root: Array, tolerance: float) -> tuple[Array, NDArray[np.intp]]:
    """A basis, in rows, and for each row a column in which it is one and the others are zero."""
    root = triangle(root)
    scales = np.hypot.reduce(np.abs(root), axis=0)
    scales[scales == 0] = 1
    unit = root / scales
    _, values, vectors = np.linalg.svd(unit)
    remaining = vectors[values <= max(read_size(tolerance, "the tolerance", zero=True), 1e-14)]
    pivots = np.empty(len(remaining), np.intp)
    for k in range(len(pivots)):
        # The first name that has a real part in what remains, and not one that only rounding put there.
        lengths = np.linalg.norm(remaining, axis=0)
        pivots[k] = pivot = np.argmax(lengths >= 0.01 * lengths.max())
        along = remaining[:, pivot] / lengths[pivot]
        remaining = remaining - np.outer(along, along @ remaining)
    pivots.sort()
    others = np.delete(np.arange(len(unit)), pivots)
    solver, basis = np.linalg.pinv(unit[:, others]), np.eye(len(unit))[pivots]
    for direction, pivot in zip(basis, pivots, strict=True):
        direction[others] = -solver @ unit[:, pivot]
        # A term goes if the rounding of the data can explain it, and the rest fit as well without it.
        noise = 3 * max(float(np.linalg.norm(unit @ direction)), 1e-14)
        kept = others[np.abs(direction[others]) > noise * np.linalg.norm(solver, axis=1)]
        sparse = np.linalg.lstsq(unit[:, kept], -unit[:, pivot], rcond=None)[0]
        if np.linalg.norm(unit[:, kept] @ sparse + unit[:, pivot]) <= 3 * noise:
            direction[others] = 0
            direction[kept] = sparse
    return basis / scales * scales[pivots, None], pivots


def _written(rows: Array, names: Sequence[str] | None) -> list[str]:
    """Each row as a sum of names, the first with the coefficient one."""
    size = rows.shape[1]
    labels = [f"theta[{i}]" for i in range(size)] if names is None else list(names)
    if len(labels) != size:
        raise AdaptgenError(f"there are {len(labels)} names for {size} regressors", "give one for each")

    def text(row: Array) -> str:
        used = np.flatnonzero(row)
        terms = (
            f"{'-' if value < 0 else '+'} " + f"{abs(value):.4g}*{labels[i]}".removeprefix("1*")
            for i, value in zip(used, row[used] / row[used[0]], strict=True)
        )
        return " ".join(terms).removeprefix("+ ")

    return [text(row) for row in sorted(rows, key=lambda row: int(np.argmax(row != 0)))]
