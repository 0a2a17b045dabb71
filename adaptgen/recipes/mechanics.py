"""Slotine and Li's controller for a fully actuated mechanical plant."""

from typing import Any

import sympy as sp

from adaptgen.algebra.exact import symbols_in
from adaptgen.errors import ModelError
from adaptgen.laws.lyapunov import Lyapunov
from adaptgen.laws.regression import Regression
from adaptgen.model.mechanics import Mechanics
from adaptgen.model.model import Model
from adaptgen.recipes.declaring import Declared, Declarer


def slotine_li(
    m: Model,
    plant: Mechanics,
    u: Any,
    goal: Any,
    bandwidth: Any,
    damping: Any,
    *,
    initial: Any = 0,
    filter: Any = None,
    weight: Any = 1,
    prefix: str = "",
    **law: Any,
) -> Declared:
    """u = M̂·a + Ĉ·w + ĝ − K·s, where w = q̇_d − Λ·(q − q_d), a = ẇ and s = q̇ − w. Λ is `bandwidth` and K `damping`.

    With a `filter` in rad/s the law is composite: it also learns from the filtered equation of motion.
    """
    declare = Declarer(m, prefix)
    if not isinstance(plant, Mechanics):
        raise ModelError(f"plant is {plant!r}", "give what m.lagrangian returns")
    q, v = plant.q, plant.v
    control, target = (sp.Matrix(m.flat(each, what)) for each, what in ((u, "the control"), (goal, "the goal")))
    if target.shape != q.shape:
        raise ModelError(f"the goal has {len(target)} elements for {len(q)} coordinates", "give one for each")
    if control.shape != q.shape or not set(control).isdisjoint(symbols_in(*(sp.Matrix([plant.forces]) - control))):
        raise ModelError(
            "Slotine and Li's law needs each coordinate to have a control as its force", "write forces=u + ..."
        )
    estimates = declare.estimate("a_hat", plant.parameters, initial=initial)
    mass, coriolis, gravity, forces = (sp.Matrix([each]) for each in vars(plant.estimated(estimates)).values())
    wanted = m.d(target) - _square(m, bandwidth, len(q), "bandwidth") * (q - target)
    s = v - wanted
    model = mass * m.d(wanted) + coriolis * wanted + gravity - (forces - control)
    m.feedback(control, model - _square(m, damping, len(q), "damping") * s)
    objective = Lyapunov(s.dot(sp.Matrix([plant.mass]) * s) / 2, error=s)
    if filter is None:
        declare.adapt(["a_hat"], objective, law)
    else:
        motion = mass * m.d(v) + coriolis * v + gravity - forces
        declare.adapt(["a_hat"], objective, law, Regression(list(motion), filter=filter, weight=weight))
    return declare.record(q - target, target, objective)


def _square(m: Model, value: Any, size: int, what: str) -> sp.Matrix:
    cells = m.read(value, what)
    if cells.shape not in ((), (size,), (size, size)):
        raise ModelError(
            f"{what} has shape {cells.shape} for {size} coordinates", "give a number, a diagonal or a matrix"
        )
    return sp.Matrix(cells) if cells.ndim == 2 else sp.diag(*cells) if cells.ndim else sp.eye(size) * cells.item()
