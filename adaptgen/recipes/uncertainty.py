"""Estimates for whatever is unknown in some rows of a plant: physical parameters, and functions."""

import re
from collections.abc import Mapping
from typing import Any

import sympy as sp

from adaptgen.algebra.exact import read_number
from adaptgen.algebra.text import text
from adaptgen.errors import ModelError
from adaptgen.features.fourier import Fourier
from adaptgen.laws.slots import Objective
from adaptgen.model.declarations import Declaration, Role
from adaptgen.model.scenarios import read_overrides
from adaptgen.recipes import plant
from adaptgen.recipes.declaring import Declarer, Keywords, second_law
from adaptgen.recipes.sliding import SlidingRegion

_FEATURES = 200


class Uncertainty:
    """Rows that are a known part plus known columns times unknowns. Each product of unknowns gets an estimate."""

    def __init__(self, new: Declarer, rows: list[plant.Terms]) -> None:
        self.new, self.m = new, new.m
        position = {symbol: i for i, symbol in enumerate(self.m.owner)}
        factors = sorted(
            dict.fromkeys(factor for row in rows for factor in row if factor != 1),
            key=lambda factor: sorted(position[symbol] for symbol in plant.unknowns_in(self.m, factor)),
        )
        if not factors:
            raise ModelError("nothing is unknown in the error's dynamics", "use m.unknown or m.unknown_function there")
        self.known = sp.Matrix([row.get(sp.S.One, 0) for row in rows])
        self.columns = {factor: sp.Matrix([row.get(factor, 0) for row in rows]) for factor in factors}
        self._constants = [factor for factor in factors if plant.is_constant(self.m, factor)]
        self._functions: dict[Declaration, dict[sp.Symbol, sp.Expr]] = {}
        for factor in filter(lambda factor: factor not in self._constants, factors):
            element = next(s for s in plant.unknowns_in(self.m, factor) if not plant.is_constant(self.m, s))
            own = self._functions.setdefault(self.m.owner[element], {})
            if element in own or not plant.is_constant(self.m, factor / element):
                raise ModelError(
                    f"the unknown function {element} enters in more than one way, or not linearly: {text(factor)}",
                    "declare each such term as an unknown function of its own",
                )
            own[element] = factor
        self._values: dict[sp.Expr, sp.Expr] = {}
        self._parameters: list[str] = []
        self._sliding: SlidingRegion | None = None

    def estimated(
        self,
        initial: Mapping[Any, Any] | None,
        features: Any,
        sliding: SlidingRegion | None = None,
        slopes: sp.Matrix | None = None,
        moved: Mapping[sp.Symbol, sp.Expr] | None = None,
    ) -> sp.Matrix:
        """Declares the estimates, and gives the unknown part of the rows in terms of them.

        `slopes` are those of dQ/dt in the rows, for a sliding term. Features see their arguments `moved`.
        """
        if sliding is not None and not (isinstance(sliding, SlidingRegion) and sliding.function in self._functions):
            raise ModelError(
                "sliding= is not the region of an unknown function in the error's dynamics",
                "give the result of sliding_region(m, h, region, bound)",
            )
        chosen = self._features(features)
        for column in self.columns.values():
            plant.require_known(self.m, column, "what multiplies an unknown", "check the plant")
        self._sliding = sliding
        self._declare_parameters(read_overrides(self.m, "initial", initial, Role.UNKNOWN))
        for function, factors in self._functions.items():
            assert function.arguments is not None
            at = [argument.xreplace(moved or {}) for argument in function.arguments]
            region = sliding if sliding and sliding.function is function else None
            # The verifier knows no bound on a function. With this ideal it proves the loop for features that miss
            # nothing. What they do miss, the modulation times the function, is what the sliding term outweighs.
            share = 1 - region.modulation if region else sp.S.One
            estimates = self.new.estimate(
                f"{function.name}_hat",
                sp.Matrix([factor / share for factor in factors.values()]),
                features=chosen[function],
                at=None if at == list(function.arguments) else at,
            )
            for (element, factor), estimate in zip(factors.items(), estimates, strict=True):
                self._values[factor] = share * estimate
                if region:
                    worst = region.term(element, self.columns[factor].dot(slopes))
                    self._values[factor] += self._largest(factor / element) * worst
        return sum((column * self._values[factor] for factor, column in self.columns.items()), 0 * self.known)

    def adapt(self, objective: Objective, law: Keywords, function_law: Keywords | None) -> None:
        if function_law is not None and not (self._parameters and self._functions):
            raise ModelError(
                "function_law= is for a function that is learned beside physical parameters",
                "give its keywords to the recipe itself",
            )
        if self._parameters:
            self.new.adapt(self._parameters, objective, law)
            law = second_law(law, function_law, "function_law")
        for function in self._functions:
            own = dict(law)
            if self._sliding and self._sliding.function is function and law.get("leakage"):
                # The modulation stops the gradient outside the region, but the weights would still leak away.
                inside = self._sliding.modulation < 1
                own["when"] = inside if law.get("when") is None else inside & law["when"]
            self.new.adapt([f"{function.name}_hat"], objective, own)

    def _features(self, given: Any) -> dict[Declaration, Any]:
        if given is not None and not self._functions:
            raise ModelError(
                "features= is given, but no unknown function acts on the error",
                "declare one with m.unknown_function and use it in m.ode, or leave out features=",
            )
        names = [function.name for function in self._functions]
        by_name = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
        for name in filter(lambda name: name not in names, by_name):
            raise ModelError(f"features= names {name!r}", f"use the names of unknown functions: {', '.join(names)}")
        return {function: by_name.get(function.name) or Fourier(_FEATURES) for function in self._functions}

    def _declare_parameters(self, guesses: Mapping[sp.Symbol, sp.Expr]) -> None:
        for factor in self._constants:
            if factor in self._values:
                continue
            owner = self.m.owner.get(factor)
            if owner and set(owner.symbols.flat) <= set(self._constants):
                name, ideal = owner.name, sp.Matrix([owner.symbols.tolist()] if not owner.shape else owner.symbols)
            else:
                name, ideal = "_".join(re.findall(r"\w+", _spelled(str(factor)))), sp.Matrix([factor])
            start = ideal.applyfunc(lambda each: self._guess(each, guesses))
            self._parameters.append(name := f"{name}_hat")
            estimates = self.new.estimate(name, ideal, initial=start[0] if len(start) == 1 else start)
            self._values.update(zip(ideal, estimates, strict=True))

    def _guess(self, factor: sp.Expr, guesses: Mapping[sp.Symbol, sp.Expr]) -> sp.Expr:
        if not guesses.keys() >= set(plant.unknowns_in(self.m, factor)):
            return sp.S.Zero
        return read_number(factor.xreplace({**guesses, **self.m.values(Role.TUNABLE)}), f"the start of {text(factor)}")

    def _largest(self, constant: sp.Expr) -> sp.Expr:
        largest = max(map(abs, plant.bounds(self.m, constant)))
        if largest == sp.oo:
            raise ModelError(
                f"the sliding term must outweigh {text(constant)} times the function, and that has no bound",
                "give its unknowns a range=",
            )
        return largest


def _spelled(product: str) -> str:
    for operator, word in (("**", " to "), ("/", " over "), ("+", " plus "), ("-", " minus ")):
        product = product.replace(operator, word)
    return product.replace("1 over ", "inverse ", 1) if product.startswith("1 over ") else product
