"""A design's derivation, step by step, as plain text, LaTeX or HTML."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
import sympy as sp

from adaptgen.algebra.convexity import gradient_of
from adaptgen.algebra.exact import cells_of, map_cells, symbols_in
from adaptgen.algebra.symbols import DT, Auxiliary, symbol_array
from adaptgen.algebra.text import SumOver, text
from adaptgen.design.design import Design
from adaptgen.design.elementwise import own
from adaptgen.design.energy import Energy
from adaptgen.design.regressor import RegressorDefinition
from adaptgen.design.speed_gradient import Derivation
from adaptgen.design.updates import Update
from adaptgen.display import Displayed
from adaptgen.errors import ModelError
from adaptgen.features.bank import FixedFeatures
from adaptgen.features.kernel import Kernel
from adaptgen.features.network import Network
from adaptgen.laws.online_gradient import OnlineGradient
from adaptgen.model.declarations import Declaration, Role
from adaptgen.model.mechanics import Plant
from adaptgen.program.names import Namespace
from adaptgen.reporting.actuators import actuator_sections
from adaptgen.reporting.declared import RATE, dynamics_sections
from adaptgen.reporting.typesetting import D_DT, OF, VALUE, Left, Section, as_html, as_latex, as_text

_DUAL = Left("d(dual({}))/dt", r"\frac{{d}}{{dt}}\,\nabla\psi\left({}\right)", f"{D_DT}<mo>∇</mo><mi>ψ</mi>{OF}")
_METRIC = Left("(metric * rate)({})", r"M\,\frac{{d}}{{dt}}\,{}", f"<mi>M</mi>{D_DT}{{}}")
_ACCELERATION = Left(
    "(mass * d/dt + damping) d({})/dt",
    r"\left(m\frac{{d}}{{dt}} + d\right)\frac{{d}}{{dt}}\,{}",
    f"<mrow><mo>(</mo><mi>mass</mi>{D_DT}<mo>+</mo><mi>damping</mi><mo>)</mo></mrow>{D_DT}{{}}",
)
_PUSH = Left("p({})", r"p\left({}\right)", f"<mi>p</mi>{OF}")
_GRADIENT = Left("g({})", r"g\left({}\right)", f"<mi>g</mi>{OF}")


class DerivationText(Displayed):
    """Prints as text, or as LaTeX if it was made with `latex=True`. `law` maps each estimate to its rate."""

    def __init__(self, design: Design, latex: bool = False) -> None:
        self.design, self._latex = design, latex

    @property
    def law(self) -> dict[sp.Symbol, sp.Expr]:
        """dθ̂/dt in the model's own symbols, apart from any constraint, inertia or noise.

        For a bank it is the vector that multiplies the features, apart from leakage and a mirror map as well.
        """
        rates: dict[sp.Symbol, sp.Expr] = {}
        for update in self.design.controller.updates:
            symbols, group = update.adaptation.symbols, update.adaptation.group
            moves = cells_of(list(_rates(update).values()))
            metric = (update.adaptation.chart if update.momentum else update.chart).bend(symbols)
            if metric.ndim == 2:
                moves = cells_of(list(sp.Matrix(metric).LUsolve(sp.Matrix(moves))))
            else:
                moves = moves / cells_of(
                    [1 if s in group.banks else entry for s, entry in zip(symbols, metric, strict=True)]
                )
            rates |= zip(symbols, moves, strict=True)
            for definition in reversed(update.paced):
                rates |= {symbol: rates[symbol].xreplace(definition.pairs()) for symbol in symbols}
        for definition in reversed(self.design.controller.definitions):
            rates = {symbol: rate.xreplace(definition.pairs()) for symbol, rate in rates.items()}
        return rates

    def __str__(self) -> str:
        return self.latex() if self._latex else self.text()

    __repr__ = __str__

    def text(self) -> str:
        return as_text(_sections(self.design))

    def latex(self) -> str:
        """A fragment for a document that loads amsmath."""
        return as_latex(_sections(self.design), Namespace().declare(self.design.model.declarations))

    def html(self) -> str:
        """A fragment with MathML, which needs no script."""
        return as_html(_sections(self.design))

    def _repr_latex_(self) -> str:
        return self.latex()


def _sections(design: Design) -> Iterator[Section]:
    model, controller = design.model, design.controller
    system = controller.system
    yield from dynamics_sections(model, system.dynamics, system.differences, system.jumps)
    yield from map(_mechanics, model.plants)
    errors = {derivation.error.name for derivation in controller.derivations}
    signals = {derivation.signal.name for derivation in controller.derivations if derivation.signal}
    if errors:
        section = Section("Lyapunov function")
        for derivation in controller.derivations:
            section.add(VALUE, derivation.error.symbols, derivation.error.values)
            section.lines.append((VALUE, sp.Symbol("Q"), derivation.function))
            if energy := derivation.energy:
                section.lines.append(f"It is the least energy of a curve to the error, with the slope {energy.name}.")
                section.add(VALUE, symbol_array("metric", energy.values.shape), energy.values)
        yield section
    if controller.feedback or controller.outputs:
        section = Section("Control" if controller.feedback else "Outputs")
        for definition in controller.definitions:
            if definition.name not in errors | signals and not isinstance(definition, Energy | RegressorDefinition):
                section.add(VALUE, definition.symbols, definition.values)
        for each in model.declared(Role.CONTROL, Role.OUTPUT):
            section.add(VALUE, each.symbols, controller.feedback | controller.outputs)
        yield section
    for derivation in controller.derivations:
        yield _gradient(derivation)
    for update in controller.updates:
        yield _update(design, update)
    yield from actuator_sections(design)
    yield _sampled(design)


def _mechanics(plant: Plant) -> Section:
    section, mechanism = Section("Mechanics: M * dv/dt + C * v + g = forces"), plant.mechanism
    arrays = {} if mechanism.is_large else {"M": mechanism.mass, "C": mechanism.coriolis, "g": mechanism.gravity}
    for name, cells in (arrays | {"forces": mechanism.forces}).items():
        section.add(VALUE, symbol_array(name, cells.shape), cells)
    if given := mechanism.regressor:
        section.lines.append("The regressor times the parameters is M * wanted_acceleration + C * wanted_velocity + g:")
        for symbols in (given.acceleration, given.velocity):
            section.add(VALUE, symbols, given.operands)
    with suppress(ModelError):  # a design may do without parameters
        if not all(each.is_Symbol for each in plant.parameters):
            section.lines.append("The dynamics are linear in these groups of the unknowns:")
            section.lines += [
                (VALUE, *pair)
                for pair in zip(symbol_array("parameters", plant.parameters.shape), plant.parameters, strict=True)
            ]
    return section


def _gradient(derivation: Derivation) -> Section:
    section = Section("Speed gradient: g is the slope of dQ/dt in each estimate")
    if derivation.signal:
        section.add(VALUE, derivation.signal.symbols, derivation.signal.values)
    full = {symbol: derivation.factors[symbol] * value for symbol, value in derivation.gradient.items()}
    for adaptation in derivation.adaptations:
        for estimate in adaptation.estimates:
            section.add(_GRADIENT, estimate.symbols, full)
    if tuned := ", ".join(map(text, derivation.tuned)):
        section.lines.append(f"dQ/dt is not linear in {tuned}, so g is minus its slope in the unknown instead.")
    if factors := [factor for factor in dict.fromkeys(derivation.factors.values()) if symbols_in(factor)]:
        section.say(
            lambda show: [f"the unknown positive factor {', '.join(map(show, factors))} is absorbed into the gain"]
        )
    return section


def _rates(update: Update) -> dict[sp.Symbol, sp.Expr]:
    """−Γ times the whole gradient. The leakage of a bank is left out, because it acts on each weight."""
    symbols = update.adaptation.symbols
    slopes = cells_of([update.derivation.gradient[s] if update.derivation else sp.S.Zero for s in symbols])
    for cost in update.costs:
        slopes = slopes + cost.weight * gradient_of(cost.value, symbols)
    if update.leak:
        leaks = np.array([symbol not in update.adaptation.group.banks for symbol in symbols], dtype=int)
        slopes = slopes + update.leak.strength * leaks * (cells_of(symbols) - update.leak.center)
    if isinstance(online := update.adaptation.law.geometry, OnlineGradient):
        slopes = slopes * online.step / (DT * Auxiliary("k", positive=True) ** online.decay)
    return update.adaptation.rates(dict(zip(symbols, update.pace * slopes, strict=True)))


def _update(design: Design, update: Update) -> Section:
    adaptation, rates, chart = update.adaptation, _rates(update), update.chart
    gain = "covariance" if adaptation.law.is_least_squares else "gain"
    section = Section(f"Update law: -{gain} times " + ("g" if adaptation.law.is_plain else "the gradient"))
    section.say(update.describe)
    for data in filter(lambda data: data.is_given or adaptation.law.is_least_squares, update.measurements):
        section.lines.append("Each row is [regressor, target], where residual = target - regressor * estimates:")
        section.add(VALUE, symbol_array(f"{data.name}_row", data.rows.shape), data.rows)
    if adaptation.law.is_least_squares or any(data.is_given for data in update.measurements):
        drive = " + g" * bool(update.derivation)
        section.lines.append(f"The gradient is the sum of -weight * residual * regressor over the rows{drive}.")
        return section
    for definition in update.paced:
        section.add(VALUE, definition.symbols, definition.values)
    left = (
        _ACCELERATION
        if update.momentum
        else _DUAL
        if chart.slope is not None
        else RATE
        if chart.is_constant
        else _METRIC
    )
    for estimate in adaptation.estimates:
        if estimate.features:
            _bank_update(design, section, estimate, left, rates, update)
        else:
            section.add(left, estimate.symbols, rates)
    return section


def _bank_update(
    design: Design,
    section: Section,
    estimate: Declaration,
    left: Left,
    rates: Mapping[sp.Symbol, sp.Expr],
    update: Update,
) -> None:
    def weight(symbol: sp.Symbol) -> sp.Symbol:
        return sp.Symbol(f"weight{symbol.name.removeprefix(estimate.name)}[k]")

    feature, weights = sp.Symbol("feature[k]"), map_cells(weight, estimate.symbols)
    arguments = ", ".join(map(text, design.controller.bank_arguments[estimate][:8]))
    arguments += ", ..." * (design.controller.bank_arguments[estimate].size > 8)
    section.lines.append(f"With the features {estimate.features} of ({arguments}):")
    if estimate.is_coupled or not isinstance(estimate.features, FixedFeatures):
        section.lines.append(_pushed(estimate) + " The weights also leak towards zero." * bool(update.leak))
        section.add(_PUSH, estimate.symbols, rates)
        return
    section.add(VALUE, estimate.symbols, map_cells(lambda each: SumOver(each * feature), weights))
    moves = map_cells(lambda symbol: rates[symbol] * feature, estimate.symbols)
    if update.leak:
        moves = moves - update.pace * update.leak.strength * own(update, estimate, update.chart.gain) * weights
    section.add(left, weights, cells_of(moves))


def _pushed(estimate: Declaration) -> str:
    """How a push on a function's value reaches weights that are not simply its own."""
    name = estimate.name
    if isinstance(estimate.features, Kernel):
        return f"{name}(x) is the integral over the past of K(x, arguments) times the push p."
    if isinstance(estimate.features, Network):
        at = "first" if estimate.features.tangent else "present"
        return f"The weights move at J' p, for the push p and the slope J of {name} in its {at} weights."
    return f"{name} is Phi * weights for the matrix Phi of features, and the weights move at Phi' p, for the push p."


def _sampled(design: Design) -> Section:
    steps = ["Read the sample; if it is not finite, hold the outputs and change nothing."]
    updates = design.controller.updates
    if updates and all(update.adaptation.law.is_plain for update in updates):
        steps.append("Add dt times its rate to each estimate.")
    else:
        steps += [f"{', '.join(each.name for each in u.adaptation.estimates)}: {_method(u)}." for u in updates]
    if design.step.results:
        steps.append("Compute the outputs from the new estimates.")
    if shaped := ", ".join(each.name for each in design.model.shaped_controls()):
        steps.append(f"Give {shaped} the allowed value that is nearest to the demand, and keep the deficit.")
    if design.model.jumps:
        steps.append("Make the jumps.")
    for group in design.controller.internals:
        steps.append(f"{', '.join(member.name for member in group.members)}: {group.method}.")
    numbered = [f"{number}. {step}" for number, step in enumerate(steps, 1)]
    return Section(
        f"Sampled law, with dt {'given, and usually' if design.model.uneven else '='} {float(design.model.dt):g} s",
        [*numbered],
    )


def _method(update: Update) -> str:
    law = update.adaptation.law
    if law.is_least_squares:
        return (
            "Givens rotations take each row into the root of the information"
            + ", and the best fit in the set is found" * bool(update.rows)
        )
    if isinstance(law.geometry, OnlineGradient):
        return "an explicit step" + ", then the nearest point of the set" * bool(update.rows)
    if law.noise:
        return "an explicit Euler-Maruyama step" + ", reflected at the boundary" * bool(update.rows)
    implicit = [name for name, given in (("the loss", update.costs), ("the leakage", update.leak)) if given]
    implicit += ["the multipliers"] * bool(update.multipliers) + ["the inertia"] * bool(update.momentum)
    method = f"one step that is implicit in {' and '.join(implicit)}" if implicit else "add dt times the rate"
    method += ", taken in the dual state" * (update.chart.slope is not None)
    return method + "; of the steps that keep to the set, the best in the law's metric" * law.is_confined
