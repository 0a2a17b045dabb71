"""What a whole log says about one group of estimates, from the rows of its regressions, in bounded memory."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from adaptgen.analysis.excitation import TOLERANCE, Excitation, classify, identified
from adaptgen.running.results import Array

_BLOCKS = 128
_WELL_POSED = 1e-4  # of each column's square, left once the columns before it are taken out
_POOR = 0.5  # of the measured side, left in the residual
_POOR_VARIATION = 0.87  # of its variation about its mean, which leaves three quarters of the variance


@dataclass(frozen=True)
class Fit:
    """Residuals are root sums of squares, as a share of that of the side of the equation that has no estimate."""

    names: list[str]
    rows: int
    """Equations that had any weight, over all samples."""
    relative_residual: float
    """With the final estimates. For a bank or a nonlinear equation, it is the running one over the last half."""
    running_residual: float
    """With the estimates as they stood when each row came."""
    best_residual: float | None
    """With the best fixed estimates, ignoring any constraint."""
    regret: float | None
    """The running loss, less that of those best estimates."""
    spread: Array | None
    """The standard errors of a fit to the whole log. NaN where an estimate is not identified by itself."""
    excitation: Excitation | None
    identified: list[str]
    problem: str
    """What is wrong with the fit, in plain words, or nothing."""


class FitSums:
    """Keeps a triangular factor for each of a bounded number of blocks, which merge in pairs as the log grows."""

    def __init__(self, names: list[str], is_linear: bool, is_bank: bool, redundancy: float) -> None:
        self.names, self.is_linear, self.is_bank, self.redundancy = names, is_linear, is_bank, redundancy
        self.size, self._length, self._samples = len(names), 1, 0
        self._roots: list[Array] = []
        self._sums: list[Array] = []
        """For each block: seconds, rows, and the sums of residual², measured², weight and weight·measured."""
        self._is_scalar = True

    def add(self, records: Array, intervals: Array) -> None:
        """`records` is (samples, equations, columns): regressor, target, residual and measured side, times the last."""
        self._is_scalar = records.shape[1] == 1
        while self._samples + len(records) > _BLOCKS * self._length:
            self._roots = [_root(*self._roots[i : i + 2]) for i in range(0, len(self._roots), 2)]
            self._sums = [np.sum(self._sums[i : i + 2], axis=0) for i in range(0, len(self._sums), 2)]
            self._length *= 2
        start, width = 0, self.size + 1
        while start < len(records):
            if not (filled := self._samples % self._length):
                self._roots.append(np.zeros((0, width)))
                self._sums.append(np.zeros(6))
            stop = min(len(records), start + self._length - filled)
            rows = records[start:stop].reshape(-1, records.shape[2])
            products = rows.T @ rows
            self._roots[-1] = _root(self._roots[-1], _condensed(rows[:, :width], products[:width, :width]))
            sums = (*products.diagonal()[width:], products[-1, -2])
            self._sums[-1] += (intervals[start:stop].sum(), np.count_nonzero(rows[:, -1]), *sums)
            self._samples, start = self._samples + stop - start, stop

    def finish(self, final: Array) -> Fit:
        sums, root, size = np.array(self._sums), _root(*self._roots), self.size
        _, rows, running, measured, weight, mean = sums.sum(axis=0)
        regressor, target = root[:, :size], root[:, size]
        # An equation with nothing on its measured side is judged against the size of its terms.
        scale = math.sqrt(measured) or float(np.linalg.norm(regressor * final)) or 1.0
        relative, best, regret, spread, excitation = math.sqrt(running) / scale, None, None, None, None
        if self.is_linear and not self.is_bank:
            relative = float(np.linalg.norm(regressor @ final - target)) / scale
        elif (late := sums[len(sums) // 2 :].sum(axis=0))[3]:
            relative = math.sqrt(late[2] / late[3])
        if not self.is_bank:
            # Blocks before the first row, in which a filter settles, say nothing about the signals.
            first = int(np.argmax(sums[:, 1] > 0))
            steps = sums[first:, 0] / np.maximum(sums[first:, 1] / (rows / self._samples if rows else 1), 1)
            blocks = [block[:, :size] * math.sqrt(step) for block, step in zip(self._roots[first:], steps, strict=True)]
            excitation = classify(blocks, sums[first:, 0], self.names)
            least, spread = self._best_fit(regressor, target, rows)
            if self.is_linear:
                best, regret = least / scale, (running - least**2) / 2
        known = identified(regressor, self.names) if excitation and excitation.unidentified else []
        variation = math.sqrt(max(measured - mean**2 / weight, 0)) / scale if weight else 0.0
        # A constant term explains a large mean, and that must not pass for explaining the signal.
        varies = self._is_scalar and size > 1 and variation > 1e-6 and not (excitation and excitation.unidentified)
        problem = _problem(int(rows), relative, best, math.sqrt(running) / scale, variation if varies else math.inf)
        return Fit(
            self.names,
            int(rows),
            relative,
            math.sqrt(running) / scale,
            best,
            regret,
            spread,
            excitation,
            known,
            problem,
        )

    def _best_fit(self, regressor: Array, target: Array, rows: float) -> tuple[float, Array]:
        lengths = np.linalg.norm(regressor, axis=0)
        lengths[lengths == 0] = 1
        left, values, right = np.linalg.svd(regressor / lengths)
        rank = int(np.count_nonzero(values > TOLERANCE))
        least = float(np.linalg.norm(left[:, rank:].T @ target))
        noise = least * math.sqrt(self.redundancy / (rows - rank)) if rows > rank else math.nan
        spread = noise * np.linalg.norm(right[:rank] / values[:rank, None], axis=0) / lengths
        return least, np.where(np.linalg.norm(right[rank:], axis=0) > 1e-4, np.nan, spread)


def _condensed(rows: Array, gramian: Array) -> Array:
    """A root of the Gramian, where that loses few digits. It is several times faster than rotating the rows."""
    root, failed = lapack.dpotrf(gramian)
    return rows if failed or not (root.diagonal() ** 2 > _WELL_POSED * gramian.diagonal()).all() else root


def _root(*blocks: Array) -> Array:
    """R, with RᵀR the sum of each block's."""
    stacked = np.empty((sum(map(len, blocks)), blocks[0].shape[1]), order="F")
    np.concatenate(blocks, out=stacked)
    return np.triu(lapack.dgeqrf(stacked, overwrite_a=True)[0][: stacked.shape[1]])


def _problem(rows: int, relative: float, best: float | None, running: float, variation: float) -> str:
    least = relative if best is None else best
    if not rows:
        return "Nothing was learned: the log is shorter than the filter takes to settle, or the gate never opened."
    if least > min(_POOR, _POOR_VARIATION * variation):
        share = f"{least:.0%} of the measured side" if least > _POOR else f"{least / variation:.0%} of the variation"
        drift = " The running estimates do better, so the parameters may be changing." * (running < least / 2)
        return (
            f"Bad fit: the model explains little of this log, and leaves {share} unexplained. "
            f"Do not trust the estimates; check the equation, the columns and their units.{drift}"
        )
    if relative > _POOR:
        return (
            f"Bad fit: the final estimates leave {relative:.0%} of the measured side unexplained, where the best "
            f"ones leave {least:.0%}. The law has not converged, or a constraint holds it back."
        )
    return ""
