"""What the verifier returns."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from adaptgen.display import Tabular
from adaptgen.errors import RefutedError


class Verdict(StrEnum):
    PROVED = "proved"  # in exact arithmetic, for everything that the detail covers
    SAMPLED = "sampled"  # it held wherever it was tried
    ASSUMED = "assumed"  # other claims rely on it, and it was not checked
    UNDECIDED = "undecided"
    REFUTED = "refuted"  # false at a point, confirmed by evaluating it there


@dataclass(frozen=True)
class Claim:
    name: str
    verdict: Verdict
    detail: str
    counterexample: dict[str, float] | None = None
    figures: dict[str, float] = field(default_factory=dict)
    """Numbers that the detail quotes, such as margins."""


def weakest(claims: Iterable[Claim]) -> Verdict:
    return max((claim.verdict for claim in claims), key=list(Verdict).index, default=Verdict.PROVED)


@dataclass(frozen=True)
class Verification(Tabular):
    claims: list[Claim]

    def __getitem__(self, name: str) -> Claim:
        return {claim.name: claim for claim in self.claims}[name]

    @property
    def refuted(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.verdict is Verdict.REFUTED]

    def check(self, remedy: str = "correct the design") -> None:
        """Raises RefutedError if any claim is refuted."""
        if self.refuted:
            reasons = "".join(f"\n  {claim.name}: {claim.detail}" for claim in self.refuted)
            raise RefutedError(f"the design is refuted{reasons}", remedy)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
