"""What direct and indirect model-reference control share: the reference model, and matching the plant to it."""

from collections import defaultdict
from typing import Any

import sympy as sp

from adaptgen.algebra.exact import cells_of, symbols_in
from adaptgen.algebra.matrices import exact_matrix, lowest_direction, lyapunov_matrix
from adaptgen.algebra.normal_form import normal_form
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.laws.lyapunov import Lyapunov
from adaptgen.model.declarations import Role
from adaptgen.model.model import Model
from adaptgen.recipes import arguments, plant


class Following:
    """The plant as dx/dt = Am·x + Bm·r + B·(Λ·u + mismatch), with B known and Λ diagonal and positive."""

    def __init__(
        self, m: Model, x: Any, u: Any, r: Any, reference: Any, regressor: Any, error_feedback: Any, Q: Any
    ) -> None:
        self.m = m
        self.x = arguments.declared(m, x, "x", Role.STATE, Role.INTERNAL)
        self.u = arguments.declared(m, u, "u", Role.CONTROL)
        self.r, self.regressor = arguments.column(m, r, "r"), arguments.column(m, regressor, "the regressor")
        self.signals = sp.Matrix.vstack(self.x, self.r, self.regressor)
        plant.require_known(m, self.signals, "x, r or the regressor", "use only signals that the step is given")

        size = self.x.rows
        self.Am, self.Bm = arguments.linear_model(m, reference, "the reference model", size, self.r.rows)
        self.L = arguments.square(m, error_feedback, "error_feedback", size)
        arguments.require_stable(m, self.Am, "the reference model", "give poles that all have negative real parts")
        arguments.require_stable(m, self.Am - self.L, "Am - error_feedback", "give a positive number as error_feedback")
        weight = arguments.square(m, Q, "Q", size)
        if lowest_direction(exact_matrix(cells_of(arguments.nominal(m, weight + weight.T, "Q").tolist())))[0] < 1:
            raise ModelError("Q is not positive definite", "give a positive number, a list of them or such a matrix")
        self.P = lyapunov_matrix(self.Am - self.L, weight)

        drift, G = plant.affine_parts(plant.rate(m, self.x), self.u)
        columns = [plant.factored(m, G[:, j], f"the gain of {control}") for j, control in enumerate(self.u)]
        self.effectiveness = sp.Matrix([factor for factor, _ in columns])
        self.B = sp.Matrix.hstack(*(direction for _, direction in columns))
        arguments.nominal(m, self.B, "the control's gain")
        self.inverted = plant.left_inverse(m, self.B)
        self.wanted = self.Am * self.x + self.Bm * self.r
        # Subtracted only inside the normal form, which tells float rounding by the size of what cancelled.
        self._bindings = {sp.Dummy(real=True): row for row in (*drift, *self.wanted)}
        marks = sp.Matrix(list(self._bindings))
        difference = marks[:size, :] - marks[size:, :]
        if found := plant.unreached(self.B, self.inverted, difference, self._bindings):
            raise ModelError(
                f"the reference model cannot be matched: whatever the control does, the rate of {self.x[found[0]]} "
                f"differs from the model's by {text(found[1])}",
                "let the model differ from the plant only along the control's directions, as A - B*K does, and write "
                "the plant's other entries as numbers, not unknowns",
            )
        self.mismatch = self.inverted * difference

    def baseline(self, value: Any) -> sp.Matrix:
        law = arguments.sized(self.m, value, "the baseline", self.u.rows)
        plant.require_known(self.m, law, "the baseline", "write it with nominal numbers")
        return law

    def coefficients(self, rows: sp.Matrix) -> list[sp.Matrix]:
        """The constant matrices that multiply x, r and the regressor in these rows."""
        matrix = sp.Matrix([self._combination(row) for row in rows])
        first, second = self.x.rows, self.x.rows + self.r.rows
        return [matrix[:, :first], matrix[:, first:second], matrix[:, second:]]

    def objective(self, error: sp.Matrix) -> Lyapunov:
        return Lyapunov(error.dot(self.P * error) / 2, error=error)

    def _combination(self, target: sp.Expr) -> list[sp.Expr]:
        weights = [sp.Dummy(real=True) for _ in self.signals]
        form = normal_form(target - self.signals.dot(weights), self._bindings, drop_rounding=True)
        varies = [node not in weights and not plant.is_constant(self.m, node) for node in form.generators]
        # The signals are free, so the coefficient of each product of them must vanish by itself.
        sums = defaultdict(list)
        for powers, value in form.numerator.terms():
            signal = form.term(tuple(p * flag for p, flag in zip(powers, varies, strict=True)), value / value)
            sums[signal].append(form.term(powers, value) / signal)
        equations = {signal: sp.Add(*terms) for signal, terms in sums.items()}
        for solution in sp.linsolve(list(equations.values()), weights):
            return [sp.factor_terms(value.xreplace(dict.fromkeys(weights, sp.S.Zero))) for value in solution]
        missing = [signal for signal, equation in equations.items() if not equation.has(*weights)]
        functions = [s for s in symbols_in(*missing) if self.m.role_of(s) is Role.UNKNOWN_FUNCTION]
        raise ModelError(
            "the reference model cannot be matched: no constant gains on x, r and the regressor cancel "
            + (f"the term in {', '.join(map(text, missing))}" if missing else text(target.xreplace(self._bindings))),
            "learn an unknown function with matched_uncertainty or feedback_linearisation"
            if functions
            else "list every such term of the plant and the baseline in regressor=, with 1 for a constant",
        )
