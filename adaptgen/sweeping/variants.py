"""A model and its scenario, changed as a sweep asks: gains made tunable, and other sizes or seeds."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace

import sympy as sp

from adaptgen.algebra.exact import Cells, cells_of
from adaptgen.errors import AdaptgenError, ModelError
from adaptgen.features.bank import Features
from adaptgen.features.kernel import Kernel
from adaptgen.features.network import Network
from adaptgen.laws.gain import Gain
from adaptgen.laws.langevin import Langevin
from adaptgen.laws.online_gradient import OnlineGradient
from adaptgen.laws.slots import Geometry
from adaptgen.model.declarations import Adaptation, Declaration, Role, Scenario
from adaptgen.model.functions import check_functions
from adaptgen.model.model import Model
from adaptgen.sweeping.parameters import Kind, Parameter, gain_entries


@dataclass(frozen=True, eq=False)
class Opened:
    """Every real number that is swept is a symbol of this model, with a constant value in this scenario."""

    model: Model
    scenario: Scenario
    symbols: dict[Parameter, list[sp.Symbol]]
    nominal: dict[Parameter, list[float]]
    """What a factor multiplies, and otherwise ones."""


def opened(original: Model, scenario: Scenario, parameters: Iterable[Parameter]) -> Opened:
    model, values, noise = original.copied(), dict(scenario.values), dict(scenario.noise)
    owners: dict[tuple[Kind, str], Cells] = {}
    symbols, nominal = dict[Parameter, list[sp.Symbol]](), dict[Parameter, list[float]]()
    # A gain is replaced before it is scaled.
    for parameter in sorted(parameters, key=lambda each: each.kind is Kind.GAIN_FACTOR):
        key = (parameter.kind, parameter.owner)
        if parameter.kind in (Kind.VALUE, Kind.NOISE):
            owners[key] = model.declarations[parameter.owner].symbols
        elif parameter.kind not in (Kind.GAIN, Kind.GAIN_FACTOR):
            continue
        elif key not in owners:
            owners[key] = _tunable_gain(model, parameter)
        symbols[parameter], nominal[parameter] = [owners[key][at] for at in parameter.elements], []
        for symbol in symbols[parameter]:
            declared = model.owner[symbol].values().get(symbol)
            value = noise.get(symbol) if parameter.kind is Kind.NOISE else values.get(symbol, declared)
            is_constant = value is not None and value.is_number
            if parameter.is_factor and not is_constant and parameter.kind is not Kind.NOISE:
                raise AdaptgenError(f"{symbol} has no constant value, so no factor scales it", "sweep its value")
            nominal[parameter].append(float(value or 0) if parameter.is_factor else 1.0)
            if parameter.kind is Kind.NOISE:
                noise.setdefault(symbol, sp.S.Zero)
            elif not is_constant:
                values[symbol] = sp.S.One if declared is None else declared
    _require_something_to_scale(nominal)
    return Opened(model, replace(scenario, values=values, noise=noise), symbols, nominal)


def _require_something_to_scale(nominal: Mapping[Parameter, list[float]]) -> None:
    scaled = {(each.kind, each.owner) for each, values in nominal.items() if any(values)}
    for each in (each for each in nominal if (each.kind, each.owner) not in scaled):
        what = "the noise on " * (each.kind is Kind.NOISE) + each.owner
        raise AdaptgenError(f"{what} is zero, so no factor scales it", "sweep its value")


def _tunable_gain(model: Model, parameter: Parameter) -> Cells:
    """Declares a tunable, and puts it in the law's gain."""
    adaptation, is_factor = _law_of(model, parameter.owner), parameter.kind is Kind.GAIN_FACTOR
    entries = gain_entries(adaptation.law.geometry)
    assert entries is not None
    name = model.free_name("gain_factor" if is_factor else "gain")
    model.tunable(name, 1 if is_factor else entries.tolist(), positive=True)
    symbols = model.declarations[name].symbols
    geometry = _with_gain(adaptation.law.geometry, cells_of(entries * symbols) if is_factor else symbols)
    model.adaptations = [
        replace(each, group=replace(each.group, tunables=model.values(Role.TUNABLE))) for each in model.adaptations
    ]
    _change_law(model, parameter.owner, geometry=geometry)
    check_functions(_law_of(model, parameter.owner))
    return symbols


def _with_gain(geometry: Geometry, entries: Cells) -> Geometry:
    other = copy(geometry)
    if isinstance(other, OnlineGradient):
        other.step = entries.item()
    elif isinstance(other, Gain):
        other.entries = entries
    else:
        vars(other)["gain"] = _with_gain(vars(other)["gain"], entries)
    return other


def _law_of(model: Model, estimate: str) -> Adaptation:
    return next(each for each in model.adaptations if model.declarations[estimate] in each.estimates)


def _change_law(model: Model, estimate: str, **slots: object) -> None:
    old = _law_of(model, estimate)
    model.adaptations[model.adaptations.index(old)] = replace(old, law=replace(old.law, **slots))  # type: ignore[arg-type]


def with_counts(base: Opened, counts: Mapping[Parameter, int]) -> tuple[Model, Scenario]:
    """With these sizes and seeds."""
    model, scenario = base.model.copied(), base.scenario
    for parameter, count in counts.items():
        if parameter.kind is Kind.DELAY:
            scenario = replace(scenario, delay=count)
        elif parameter.kind is Kind.NOISE_SEED:
            scenario = replace(scenario, seed=count)
        elif parameter.kind is Kind.LANGEVIN_SEED:
            noise = _law_of(model, parameter.owner).law.noise
            assert noise
            _change_law(model, parameter.owner, noise=Langevin(noise.beta, count))
        else:
            estimate = model.declarations[parameter.owner]
            try:
                _change_features(model, estimate, _features(estimate, parameter.kind, count))
            except ModelError as error:
                cause = f"with the {parameter.kind.name.lower()} {count}, {error.cause}"
                raise ModelError(cause, error.remedy, estimate.place) from None
    return model, scenario


def _features(estimate: Declaration, kind: Kind, count: int) -> Features:
    features = copy(estimate.features)
    assert features
    if kind is Kind.FEATURE_SEED:
        vars(features)["seed"] = count
    elif isinstance(features, Network):
        features = Network([count] * len(features.widths), features.activation, features.seed, features.tangent)
    else:
        features.count = Kernel(budget=count).count if isinstance(features, Kernel) and features.merges else count
    return features.fitted(
        estimate.seen, estimate.symbols.size if estimate.factor is None else estimate.factor.shape[1]
    )


def _change_features(model: Model, old: Declaration, features: Features) -> None:
    """Copies of a model share their declarations, so this one is replaced wherever it is held."""
    adaptation, new = _law_of(model, old.name), replace(old, features=features)
    model.declarations[old.name] = new
    model.owner.update(dict.fromkeys(new.symbols.flat, new))
    start = dict.fromkeys(new.symbols.flat, adaptation.law.first_weight(max(features.count, 1)))
    changed = model.adaptations[model.adaptations.index(adaptation)] = replace(
        adaptation,
        estimates=[new if each is old else each for each in adaptation.estimates],
        group=replace(adaptation.group, start={**adaptation.group.start, **start}),
    )
    check_functions(changed)
