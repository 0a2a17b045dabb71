"""The operations of a step, counted from its program."""

import math
from collections import Counter
from collections.abc import Sequence

from adaptgen.program import nodes
from adaptgen.program.cleanup import for_precision
from adaptgen.program.nodes import Expr, Kind, extent
from adaptgen.program.statements import Assign, Break, Call, For, If, Program, Solver, Statement, values_of

ADDITIONS, PRODUCTS, QUOTIENTS = "additions", "multiplications", "divisions and roots"
FUNCTIONS, COMPARISONS = "other functions, such as sin", "comparisons and choices"
KINDS = (ADDITIONS, PRODUCTS, QUOTIENTS, FUNCTIONS, COMPARISONS)

_KIND_OF = {
    **dict.fromkeys(("add", "add_halves"), ADDITIONS),
    **dict.fromkeys(("mul", "square", "cube"), PRODUCTS),
    **dict.fromkeys(("div", "sqrt", "ratio_or_zero"), QUOTIENTS),
    **dict.fromkeys(("lt", "le", "gt", "ge", "eq", "ne", "isfinite", "where", "select", "argmax"), COMPARISONS),
    **dict.fromkeys(("max", "min", "max_inline", "min_inline", "abs", "sign", "heaviside"), COMPARISONS),
}
_FREE = ("neg", "and", "or", "not", "nan", "real", "index")
_CHAINS = ("add", "mul")  # of any number of operands


def count_operations(program: Program, capped: bool) -> Counter[str]:
    """Of the float64 step, with every branch taken and every place of a bank in use.

    A loop that can end early runs once or, if `capped`, to its cap. One whose count is computed runs once.
    """
    return _count(for_precision(program, single=False).functions[0].body, capped)


def _count(statements: Sequence[Statement], capped: bool) -> Counter[str]:
    total = Counter[str]()
    for statement in statements:
        if isinstance(statement, Assign) and statement.target.variable.kind is Kind.TICKS:
            continue
        for node in (node for value in values_of(statement) for node in value.walk()):
            total += _own(node)
        match statement:
            case Assign(target, accumulate=True):
                total[ADDITIONS] += _size(target)
            case If(body=body) | Solver(body=body):
                total += _count(body, capped)
            case Call(function):
                total += _count(function.body, capped)
            case For(count=count, body=body):
                rounds = 1 if isinstance(count, Expr) or (_can_end(body) and not capped) else extent(count)
                total += Counter({kind: rounds * each for kind, each in _count(body, capped).items()})
    return total


def _can_end(body: Sequence[Statement]) -> bool:
    return any(isinstance(s, Break) or (isinstance(s, If | Solver) and _can_end(s.body)) for s in body)


def _size(node: Expr) -> int:
    return math.prod(map(extent, node.shape))


def _own(node: Expr) -> Counter[str]:
    if isinstance(node, nodes.Dot):
        length = extent(node.args[1].shape[0])
        return Counter({PRODUCTS: _size(node) * length, ADDITIONS: _size(node) * (length - 1)})
    if not isinstance(node, nodes.Apply | nodes.Reduce) or node.operation in _FREE:
        return Counter()
    kind = _KIND_OF.get(node.operation, FUNCTIONS)
    if isinstance(node, nodes.Reduce):
        return Counter({kind: _size(node.args[0]) - 1})
    each = len(node.args) - 1 if node.operation in _CHAINS else 2 if node.operation == "cube" else 1
    return Counter({kind: each * _size(node)})
