"""Passes over a finished function: drop what is never used, and compute once what is used twice."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import zip_longest

from adaptgen.program import nodes
from adaptgen.program.names import Namespace
from adaptgen.program.nodes import Apply, Expr, Scope, Variable, View
from adaptgen.program.operations import OPERATIONS, Precedence
from adaptgen.program.statements import (
    Assign,
    Block,
    Call,
    Declare,
    For,
    If,
    Program,
    Solver,
    Statement,
    bank_of,
    values_of,
    variables_read,
    variables_written,
    walk,
    with_values,
)

_NOT_NUMBERS = {"not", "isfinite", "index", "fixed_turns"}
_ARITHMETIC = {"add", "mul", "neg", "abs", "square", "real"}


def clean_up(body: list[Statement], names: Namespace, result: Variable | None = None) -> list[Statement]:
    return _share(_gathered(_live(_within_branches(_live(body, result)), result)), names)


def _gathered(block: list[Statement]) -> list[Statement]:
    return [
        replace(s, body=_gathered(s.body)) if isinstance(s, Block) else s if bank_of(s) else with_values(s, _gather)
        for s in block
    ]


def _gather(node: Expr) -> Expr:
    """20 q − 20 goal as 20 (q − goal), which is less work, and in which nothing cancels after it was rounded."""
    args = tuple(map(_gather, node.args))
    if not nodes.is_operation(node, "add"):
        return node if args == node.args else node.with_args(args)
    groups: dict[Expr | int, list[tuple[Expr, Expr]]] = defaultdict(list)
    for position, term in enumerate(args):
        product = term.args[0] if nodes.is_operation(term, "neg") else term
        if nodes.is_operation(product, "mul") and isinstance(product.args[0], nodes.Number):
            rest = nodes.multiply(*product.args[1:])
            groups[product.args[0]].append((term, rest if product is term else -rest))
        else:
            groups[position].append((term, term))
    terms = []
    for factor, members in groups.items():
        if isinstance(factor, int) or len(members) == 1:
            terms.append(members[0][0])
            continue
        # In one order and with one sign, so that a difference that occurs twice is seen to be the same.
        parts = sorted((part for _, part in members), key=lambda part: sorted(v.name for v in part.reads), reverse=True)
        is_negative = nodes.is_operation(parts[0], "neg")
        product = factor * nodes.add(*(-part if is_negative else part for part in parts))
        terms.append(-product if is_negative else product)
    return node.with_args(args) if len(terms) == len(args) else nodes.add(*terms)


def _within_branches(body: list[Statement]) -> list[Statement]:
    """What only its own branch reads needs no declaration ahead of it, and no value in the other."""
    readers = Counter(variable for statement in body for variable in variables_read([statement]))
    gates = [statement for statement in body if isinstance(statement, If) and statement.gate]
    inner = {v for s in gates for v in variables_read(s.body) & set(variables_written(s.body)) if readers[v] == 1}
    unneeded = {s.variable for s in body if isinstance(s, Declare) and s.ahead} & inner
    kept = [s for s in body if not (isinstance(s, Declare) and s.variable in unneeded)]
    wanted = {*readers, *variables_written(kept)} - unneeded
    return [replace(s, body=_without_unread(s.body, wanted)) if isinstance(s, Solver) and unneeded else s for s in kept]


def for_precision(program: Program, single: bool) -> Program:
    """In float64, without what only float32 needs. In float32, without the plain sums that those statements replace."""

    def is_single_only(statement: Statement | None) -> bool:
        return isinstance(statement, Assign) and any(
            v.single_only for v in statement.target.reads | statement.value.reads
        )

    def is_dropped(statement: Statement, following: Statement | None) -> bool:
        if not single:
            return is_single_only(statement)
        return is_single_only(following) and getattr(statement, "target", None) == getattr(following, "target", None)

    def chosen(block: list[Statement]) -> list[Statement]:
        kept = (s for s, following in zip_longest(block, block[1:]) if not is_dropped(s, following))
        return [replace(s, body=chosen(s.body)) if isinstance(s, Block) else s for s in kept]

    functions, actions = (
        [replace(function, body=_live(chosen(function.body))) for function in each]
        for each in (program.functions, program.actions)
    )
    fields = [field for field in program.fields if single or not field.single_only]
    program = replace(program, fields=fields, functions=functions, actions=actions)
    read = variables_read([statement for function in program.everything for statement in function.body])
    return replace(program, constants=[constant for constant in program.constants if constant in read])


def _live(body: list[Statement], result: Variable | None = None) -> list[Statement]:
    while (live := _without_unread(body, _needed(body) | ({result} if result else set()))) != body:
        body = live
    return body


def _needed(body: list[Statement]) -> set[Variable]:
    """What is read for any purpose but to update itself."""
    assignments = [s for s in walk(body) if isinstance(s, Assign)]
    others: list[Statement] = [
        replace(s, body=[]) if isinstance(s, Block) else s for s in walk(body) if not isinstance(s, Assign)
    ]
    return variables_read(others).union(*(variables_read([s]) - {s.target.variable} for s in assignments))


def _without_unread(block: list[Statement], read: set[Variable]) -> list[Statement]:
    kept: list[Statement] = []
    for statement in block:
        match statement:
            case If(body=body) | For(body=body) | Solver(body=body):
                kept.append(replace(statement, body=_without_unread(body, read)))
            case Call(function, result=Variable() as result) if result not in read:
                kept += [] if function.is_method else [replace(statement, result=None)]
            case Assign(target=View(variable=variable)) | Declare(variable):
                if variable.scope is not Scope.LOCAL or variable in read:
                    kept.append(statement)
            case _:
                kept.append(statement)
    return kept


def _share(block: list[Statement], names: Namespace) -> list[Statement]:
    uses: dict[Expr, list[int]] = defaultdict(list)

    def count(node: Expr, position: int) -> None:
        uses[node].append(position)
        if len(uses[node]) == 1:
            # A branch may guard a division or a root, so nothing is moved out of one.
            for arg in node.args[:1] if nodes.is_operation(node, "where") else node.args:
                count(arg, position)

    for position, statement in enumerate(block):
        if not bank_of(statement):
            for value in values_of(statement):
                count(value, position)
    written = [set(variables_written([statement])) for statement in block]
    repeated = {
        node
        for node, positions in uses.items()
        if len(positions) > 1 and _worth_a_name(node)
        if not any(node.reads & changed for changed in written[positions[0] : positions[-1] + 1])
    }
    result: list[Statement] = []
    locals_: dict[Expr, View] = {}

    def rewrite(node: Expr) -> Expr:
        if node in locals_:
            return locals_[node]
        if nodes.is_operation(node, "where"):
            rewritten = node.with_args((rewrite(node.args[0]), *node.args[1:]))
        else:
            rewritten = node.with_args(tuple(map(rewrite, node.args)))
        if node not in repeated:
            return rewritten
        local = Variable(names.fresh(_describe(rewritten)), node.shape, Scope.LOCAL).view
        result.append(Assign(local, rewritten))
        locals_[node] = local
        return local

    for statement in block:
        if isinstance(statement, Block):
            statement = replace(statement, body=_share(statement.body, names))
        rewritten = statement if bank_of(statement) else with_values(statement, rewrite)
        result.append(rewritten)
        # A value that was shared before a write is stale after it.
        for node in [n for n in locals_ if n.reads & set(variables_written([statement]))]:
            del locals_[node]
    return result


def _worth_a_name(node: Expr) -> bool:
    if isinstance(node, nodes.Dot):
        return True
    if not isinstance(node, Apply) or node.operation in _NOT_NUMBERS | {"neg"}:
        return False
    if OPERATIONS[node.operation].precedence in (Precedence.LOGIC, Precedence.COMPARISON):
        return False
    # A compiler shares a single sum or product by itself, and a reader is better off without the name.
    operands = [arg.args[0] if nodes.is_operation(arg, "neg") else arg for arg in node.args]
    return node.operation not in _ARITHMETIC or len(operands) > 2 or any(arg.args for arg in operands)


def _describe(node: Expr) -> str:
    """A name such as sin_q0, or sum_x_v."""
    words = {"add": "sum", "mul": "product", "div": "ratio", "where": "choice"}
    operation = words.get(node.operation, node.operation) if isinstance(node, Apply) else "product"
    views = (part for part in node.walk() if isinstance(part, View) and not part.variable.literal)
    operands = dict.fromkeys(v.variable.name + "".join(str(i) for i in v.index if isinstance(i, int)) for v in views)
    name = "_".join([operation, *list(operands)[:2]])
    return name if len(name) <= 24 else f"{operation}_term"
