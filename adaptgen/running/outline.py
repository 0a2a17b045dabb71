"""What a result must know of its model to plot itself. Unlike the model, it can be pickled."""

from dataclasses import dataclass, field

import sympy as sp

from adaptgen.algebra.exact import symbols_in
from adaptgen.design.design import Design
from adaptgen.model.declarations import Role


@dataclass(frozen=True)
class Outline:
    model: str = ""
    dt: float = 1
    roles: dict[str, Role] = field(default_factory=dict)
    """Of each declaration, apart from the derivatives of inputs."""
    functions: frozenset[str] = frozenset()
    """The estimates that have features."""
    partners: dict[str, str] = field(default_factory=dict)
    """For an element that is a reference or a truth, the element that should follow it."""

    def named(self, role: Role) -> list[str]:
        return [name for name, own in self.roles.items() if own is role]


def outline(design: Design) -> Outline:
    model = design.model
    estimates = model.declared(Role.ESTIMATE)
    pairs = [(reference, state) for state, reference in references(design).items()]
    pairs += [pair for e in estimates if e.ideal is not None for pair in zip(e.ideal.flat, e.symbols.flat, strict=True)]
    return Outline(
        model.name,
        float(model.dt),
        {each.name: each.role for each in model.declarations.values() if not each.derivative_of},
        frozenset(each.name for each in estimates if each.features),
        {leader.name: follower.name for leader, follower in pairs if leader.is_Symbol},
    )


def references(design: Design) -> dict[sp.Symbol, sp.Expr]:
    """What each state is meant to equal, where an error or an output is just the difference of the two."""
    model, found = design.model, dict[sp.Symbol, sp.Expr]()
    errors = [error for each in design.controller.derivations for error in each.error.values.flat]
    for error in [*errors, *design.controller.system.outputs.values()]:
        states = [symbol for symbol in symbols_in(error) if model.role_of(symbol) is Role.STATE]
        if len(states) != 1:
            continue
        for reference in (states[0] - error, states[0] + error) if error.is_Add else [states[0] - error]:
            if not reference.has(states[0]) and (error in errors or reference.is_Symbol):
                found.setdefault(states[0], reference)
    return found
