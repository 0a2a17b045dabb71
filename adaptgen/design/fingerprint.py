"""A model's hash, for the banner of generated code."""

import hashlib
from functools import cache

import sympy as sp

from adaptgen.algebra.exact import Cells
from adaptgen.model.declarations import Role
from adaptgen.model.functions import sized_features
from adaptgen.model.model import Model


def fingerprint(model: Model) -> str:
    """A hash of what the controller and its proofs depend on: not of true values, scenarios or layout."""

    @cache
    def digest(item: object) -> str:
        parts = item if isinstance(item, tuple) else getattr(item, "args", ())
        content = type(item).__name__ + "".join(map(digest, parts)) if parts else repr(item)
        return hashlib.sha256(content.encode()).hexdigest()

    def flat(cells: Cells | None) -> tuple[sp.Expr, ...]:
        return () if cells is None else tuple(cells.flat)

    simulated_only = (Role.STATE, Role.INPUT, Role.UNKNOWN, Role.UNKNOWN_FUNCTION)
    declarations = tuple(
        (
            (each.name, each.role.value, repr((each.shape, each.measured, sized_features(model, each)))),
            repr((each.symbols.flat[0].is_positive, each.symbols.flat[0].is_negative)),
            (
                flat(each.ideal),
                flat(each.arguments) + sum(map(flat, [each.factor, *each.bounds, each.safe, each.start]), ()),
                tuple(each.ranges.items()),
                tuple(each.valid.items()),
            ),
            () if each.role in simulated_only else flat(each.value),
        )
        for each in model.declarations.values()
    )
    equations = tuple((symbol, equation.right) for symbol, equation in (model.odes | model.feedbacks).items())
    laws = tuple(
        (tuple(each.symbols), each.law.when, *(part for slot in each.law.slots for part in slot.parts()))
        for each in model.adaptations
    )
    differences = tuple((symbol, equation.right) for symbol, equation in (model.differences | model.jumps).items())
    differences += tuple(("forecast", tuple(each.measured.items())) for each in model.forecasts.values())
    differences += tuple(("safety", (each.level, *each.rates)) for each in model.safeties)
    differences += tuple((each.law.on_saturation, ()) for each in model.adaptations if model.shaped_controls())
    differences += tuple(("plant", (p.mechanism.lagrangian, *p.mechanism.forces)) for p in model.plants)
    operands = (p.mechanism.regressor.operands for p in model.plants if p.mechanism.regressor)
    differences += tuple(("regressor", tuple(each.values())) for each in operands)
    return digest((model.name, model.dt, model.uneven, model.hold, declarations, equations, differences, laws))[:16]
