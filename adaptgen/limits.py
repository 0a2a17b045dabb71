"""Sizes past which input is refused at once. docs/model-file.md lists them for users."""

from adaptgen.errors import ModelError

ELEMENTS = 10_000  # in one declaration, and in all those of one kind
# The verifier's memory grows with the square of these two, and at them stays within 2 GB.
STATES = 2_000  # of the plant, and as many controls
ESTIMATES = 4_096  # counting a learned function's values, not its weights
EXPRESSION_DEPTH = 60
EXPRESSION_NODES = 5_000_000  # counting a shared part each time it is used
DERIVATIVE_ORDER = 8
BANK_NUMBERS = 2**27  # tables and weights together: 1 GiB in float64
LAYERS = 256
UNITS = 2**15  # in all the hidden layers of a network, whose values live on the stack
CORNERS = 64  # of the unknowns' ranges, in one safety condition
INEQUALITIES = 1024
COUPLED = 2**18  # numbers in one matrix of a solver, which lives on the stack
WINDOW = 2**22  # numbers in the ring of a sliding window
FITTED = 256  # estimates under one filter, memory or least-squares fit
LAG = 1000
STEPS = 10**10
HOLD = 10**9  # rejected samples in a row, which an int counts
DELAY = 100_000


def require_at_most(amount: int, limit: int, what: str, remedy: str) -> None:
    if amount > limit:
        raise ModelError(f"{what} is {amount:,}, and the limit is {limit:,}", remedy)
