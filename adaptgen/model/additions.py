"""Declarations that a model adds by itself: chains of lagged values, and the weights of a bank that is written out."""

from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from adaptgen import limits
from adaptgen.algebra.calculus import partial_derivative
from adaptgen.algebra.convexity import is_affine
from adaptgen.algebra.exact import Cells, cells_of, map_cells, symbols_in
from adaptgen.algebra.symbols import TIME
from adaptgen.errors import ModelError
from adaptgen.features.bank import FixedFeatures
from adaptgen.model.declarations import Declaration, Role
from adaptgen.program.builder import size_of

if TYPE_CHECKING:
    from adaptgen.model.model import Model


class Additions:
    def __init__(self, model: "Model") -> None:
        self.model = model
        self.weights: dict[Declaration, Declaration] = {}
        """For each bank that has been written out, the estimate that took its place."""
        self.approximations: dict[sp.Symbol, sp.Expr] = {}
        """The unknown functions that those learn, as their features with ideal weights would give them."""
        self._chains: dict[Declaration | None, list[Declaration]] = {}

    def lagged(self, cells: Cells, depth: int) -> Cells:
        model, changes = self.model, dict[sp.Symbol, sp.Expr]()
        for symbol in symbols_in(*cells.flat):
            owner = model.owner.get(symbol)
            if owner and (owner.features or owner in self.weights):
                self.write_out(owner)
                changes[symbol] = self.lagged(cells_of(owner.values()[symbol]), depth).item()
            elif not owner and symbol != TIME:
                raise ModelError(f"m.lag cannot delay {symbol}", "lag states, inputs, controls, outputs or time")
            elif not owner or owner.role not in (Role.UNKNOWN, Role.TUNABLE, Role.ESTIMATE):
                now = owner.symbols if owner else cells_of(TIME)
                changes |= dict(zip(now.flat, self._delayed(owner, now, depth).symbols.flat, strict=True))
        return map_cells(lambda cell: cell.xreplace(changes), cells)

    def write_out(self, bank: Declaration) -> None:
        """Makes a bank an output, of ordinary estimates times its features, for laws that need the whole regressor."""
        model, features = self.model, bank.features
        if not features:
            return
        if any(bank in adaptation.estimates for adaptation in model.adaptations):
            raise ModelError(f"{bank.name} already has a law as a bank", "use it in this way before its m.adapt")
        assert bank.arguments is not None and bank.ideal is not None
        needs = "least squares, a filter, a memory or a lag"
        if not isinstance(features, FixedFeatures) or bank.home is not None:
            kind = type(features).__name__ if bank.home is None else "function with at="
            raise ModelError(
                f"a {kind} does not go with {needs}", "use ag.Fourier or ag.RadialBasis, or a plain ag.Gain"
            )
        outputs = bank.shape if bank.factor is None else bank.factor.shape[1:]
        size: Any = (*features.rows(outputs), features.count)
        what = f"for {needs}, the count of weights in {bank.name}"
        limits.require_at_most(size_of(size), limits.FITTED, what, "use fewer features")
        ideal = model.unknown(self.model.free_name(f"{bank.name}_ideal"), size)
        weights = model.estimate(name := self.model.free_name(f"{bank.name}_weights"), size, of=ideal)
        model.declarations[name].basis = bank.function_identity()
        matrix = features.matrix(list(bank.arguments[: bank.seen]), size_of(outputs))
        if bank.factor is not None:
            matrix = sp.Matrix(bank.factor).xreplace(dict(zip(bank.placeholders, bank.arguments, strict=True))) * matrix
        value, best = (cells_of(list(matrix * each.reshape(len(each), 1)), bank.shape) for each in (weights, ideal))
        for meant, approximation in zip(bank.ideal.flat, best.flat, strict=True):
            functions = [s for s in symbols_in(meant) if model.role_of(s) is Role.UNKNOWN_FUNCTION]
            if len(functions) == 1 and is_affine(meant, functions):
                rest = meant.xreplace({functions[0]: sp.S.Zero})
                self.approximations[functions[0]] = (approximation - rest) / partial_derivative(meant, functions[0])
        self.weights[bank] = model.declarations[name]
        bank.factor = None
        bank.role, bank.value, bank.features, bank.arguments, bank.ideal = Role.OUTPUT, value, None, None, None

    def _delayed(self, source: Declaration | None, now: Cells, depth: int) -> Declaration:
        model, chain = self.model, self._chains.setdefault(source, [])
        while len(chain) < depth:
            name = self.model.free_name(f"{source.name if source else 'time'}_lag{len(chain) + 1}")
            model.internal(name, initial=np.zeros(now.shape))
            model.difference(name, chain[-1].symbols if chain else now)
            chain.append(model.declarations[name])
            chain[-1].lag, chain[-1].lag_of = (source.lag if source else 0) + len(chain), source
        return chain[depth - 1]
