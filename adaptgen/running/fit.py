"""What a whole log says about one group of estimates, from the rows of its regressions, in bounded memory."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # which loads scipy.linalg only when it is used

from adaptgen.analysis.excitation import TOLERANCE, Excitation, classify, identified, unidentified
from adaptgen.running.results import Array

_BLOCKS = 128
_WELL_POSED = 1e-4  # of each column's square, left once the columns before it are taken out
_WEAK = 1e-3  # a singular value of the regressors, each scaled to length one
_USED = 0.5  # of the rows, below which that is reported
_POOR = 0.5  # of the measured side, left in the residual
_ROUGH = 0.1  # below it, a fit is good within the filter's band, whatever lies outside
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
    weak: list[str]
    """Directions that are identified, but only just."""
    best: Array | None
    """The best fixed estimates, where the final ones are far from them."""
    problems: list[str]
    """What is wrong with the fit, in plain words."""


class FitSums:
    """Keeps a triangular factor for each of a bounded number of blocks, which merge in pairs as the log grows."""

    def __init__(self, names: list[str], equations: int, is_linear: bool, is_bank: bool, redundancy: float) -> None:
        self.names, self.is_linear, self.is_bank, self.redundancy = names, is_linear, is_bank, redundancy
        self.size, self._length, self._samples = len(names), 1, 0
        self._roots: list[Array] = []
        self._sums: list[Array] = []
        """For each block: seconds, rows, and sums of unfiltered², residual², measured², weight and weight·measured."""
        self.equations, self.columns = equations, self.size + 5
        self._parts = [FitSums(names, 1, is_linear, is_bank, redundancy) for _ in range(equations) if equations > 1]
        """Each equation by itself, so that a large one cannot hide a small one that does not fit."""

    def add(self, records: Array, intervals: Array) -> None:
        """`records` is (samples, equations, columns): as `DataWriter` records them."""
        for j, part in enumerate(self._parts):
            part.add(records[:, j : j + 1], intervals)
        while self._samples + len(records) > _BLOCKS * self._length:
            self._roots = [_root(*self._roots[i : i + 2]) for i in range(0, len(self._roots), 2)]
            self._sums = [np.sum(self._sums[i : i + 2], axis=0) for i in range(0, len(self._sums), 2)]
            self._length *= 2
        start, width = 0, self.size + 1
        while start < len(records):
            if not (filled := self._samples % self._length):
                self._roots.append(np.zeros((0, width)))
                self._sums.append(np.zeros(7))
            stop = min(len(records), start + self._length - filled)
            rows = records[start:stop].reshape(-1, records.shape[2])
            products = rows.T @ rows
            self._roots[-1] = _root(self._roots[-1], _condensed(rows[:, :width], products[:width, :width]))
            sums = (*products.diagonal()[width:], products[-1, -2])
            self._sums[-1] += (intervals[start:stop].sum(), np.count_nonzero(rows[:, -1]), *sums)
            self._samples, start = self._samples + stop - start, stop

    def finish(self, final: Array) -> Fit:
        sums, root = np.array(self._sums), _root(*self._roots)
        rows, regressor = int(sums[:, 1].sum()), root[:, :-1]
        best, spread, excitation, known, weak = None, None, None, [], []
        if not self.is_bank:
            best, spread = self._best_fit(root, final, rows)
            # Blocks before the first row, in which a filter settles, say nothing about the signals.
            first = int(np.argmax(sums[:, 1] > 0))
            steps = sums[first:, 0] / np.maximum(sums[first:, 1] / self.equations, 1)
            blocks = [block[:, :-1] * math.sqrt(step) for block, step in zip(self._roots[first:], steps, strict=True)]
            excitation = classify(blocks, sums[first:, 0], self.names)
            if excitation.unidentified:
                known = identified(regressor, self.names)
            else:
                weak = unidentified(regressor, self.names, tolerance=_WEAK)
        best = best if self.is_linear else None
        shares, problems = self._shares(final, best), []
        if rows < _USED * self._samples * self.equations:
            problems.append(
                f"{f'Only {rows // self.equations:,} of the rows were' if rows else 'Nothing was'} learned from: a "
                "filter must settle at the start and after each gap, lags need rows in a run, and a gate must be open."
            )
        judged = [(f" in equation {j}", part._shares(final, best)) for j, part in enumerate(self._parts, 1)]
        problems += [text for where, each in judged or [("", shares)] if rows and (text := each.problem(where))]
        near = best is None or spread is None or not (abs(final - best) > 5 * spread + 0.01 * abs(best)).any()
        return Fit(
            self.names,
            rows,
            shares.final,
            shares.running,
            shares.best,
            None if shares.best is None else (shares.running**2 - shares.best**2) * shares.scale**2 / 2,
            spread,
            excitation,
            known,
            weak,
            None if near else best,
            problems,
        )

    def _shares(self, final: Array, best: Array | None) -> "_Shares":
        sums, root = np.array(self._sums), _root(*self._roots)
        _, _, unfiltered, running, measured, weight, mean = sums.sum(axis=0)
        # An equation with nothing on its measured side is judged against the size of its terms.
        scale = math.sqrt(measured) or float(np.linalg.norm(root[:, :-1] * final)) or 1.0
        late = sums[len(sums) // 2 :].sum(axis=0)
        recent = math.sqrt(late[3] / late[4] if late[4] else running / scale**2)
        if best is None:
            relative, least = recent, None
        else:
            relative, least = (float(np.linalg.norm(root @ np.append(each, -1))) / scale for each in (final, best))
        variation = math.sqrt(max(measured - mean**2 / weight, 0)) / scale if weight else 0.0
        # A constant term explains a large mean, and that must not pass for explaining the signal.
        varies = variation > 1e-6 and self.size - len(unidentified(root[:, :-1])) > 1
        passed = min(measured / unfiltered, 1) if unfiltered else 1.0
        return _Shares(scale, relative, least, math.sqrt(running) / scale, variation if varies else math.inf, passed)

    def _best_fit(self, root: Array, final: Array, rows: int) -> tuple[Array, Array]:
        """The best estimates that are nearest the final ones, and their standard errors."""
        lengths = np.linalg.norm(root[:, :-1], axis=0)
        lengths[lengths == 0] = 1
        left, values, right = np.linalg.svd(root[:, :-1] / lengths)
        rank = int(np.count_nonzero(values > TOLERANCE))
        inverse, miss = right[:rank] / values[:rank, None] / lengths, left.T @ (root @ np.append(-final, 1))
        noise = np.linalg.norm(miss[rank:]) * math.sqrt(self.redundancy / (rows - rank)) if rows > rank else math.nan
        alone = np.linalg.norm(right[rank:], axis=0) < 1e-4
        return final + miss[:rank] @ inverse, np.where(alone, noise * np.linalg.norm(inverse, axis=0), np.nan)


@dataclass(frozen=True)
class _Shares:
    """Residuals, and the variation of the measured side about its mean, over the size of that side."""

    scale: float
    final: float
    best: float | None
    running: float
    variation: float
    passed: float
    """The share of the measured side's squares that the filter lets through."""

    def problem(self, where: str) -> str:
        least = self.final if self.best is None else self.best
        if least > min(_POOR, _POOR_VARIATION * self.variation):
            share = f"{least:.0%} of the measured side" if least > _POOR else "most or all of its variation"
            advice = "Do not trust the estimates; check the equation, the columns and their units."
            if self.running < least / 2:
                advice = "The running estimates do far better, so the parameters change or a term is missing."
            return f"Bad fit{where}: the model explains little of this log, and leaves {share} unexplained. {advice}"
        if least > _ROUGH and (whole := math.sqrt(1 - self.passed * (1 - least**2))) > _POOR:
            return (
                f"Bad fit{where}: the model explains little of this log. It leaves {least:.0%} of what the filter "
                f"passes unexplained, and {whole:.0%} of the whole measured side. Do not trust the estimates."
            )
        if self.final > _POOR and self.running > self.final / 2:
            return (
                f"Bad fit{where}: the final estimates leave {self.final:.0%} of the measured side unexplained, where "
                f"the best ones leave {least:.0%}. The law has not converged, or a prior or constraint holds it back."
            )
        return ""


def _condensed(rows: Array, gramian: Array) -> Array:
    """A root of the Gramian, where that loses few digits. It is several times faster than rotating the rows."""
    root, failed = scipy.linalg.lapack.dpotrf(gramian)
    return rows if failed or not (root.diagonal() ** 2 > _WELL_POSED * gramian.diagonal()).all() else root


def _root(*blocks: Array) -> Array:
    """R, with RᵀR the sum of each block's."""
    stacked = np.empty((sum(map(len, blocks)), blocks[0].shape[1]), order="F")
    np.concatenate(blocks, out=stacked)
    return np.triu(scipy.linalg.lapack.dgeqrf(stacked, overwrite_a=True)[0][: stacked.shape[1]])
