"""Finds the expression that a running frame is at, and follows its value up through the callers."""

import ast
import functools
import itertools
import opcode
from types import CodeType, FrameType

from . import flow
from .flow import INTACT, LOGGED, STEERS, TEXT, UNKNOWN

READS = frozenset(
    {"item", "tolist", "cpu", "to", "numpy", "float", "int", "bool", "array", "asarray"}
    | {"equal", "allclose"}
)
MAKES_TEXT = frozenset(flow.MAKES_TEXT)


def instruction_at(code: CodeType, offset: int) -> str:
    while offset > 0 and opcode.opname[code.co_code[offset]] == "CACHE":
        offset -= 2
    return opcode.opname[code.co_code[offset]]


def expressions_at(source: flow.Source, code: CodeType, offset: int, line: int) -> list[ast.expr]:
    """The calls and the formats that this instruction may be."""
    instruction = instruction_at(code, offset)
    nodes: list[ast.expr] = []  # In `if f():`, the test ends where the call does, but is no call.
    if "CALL" in instruction:
        nodes = [it for it in source.parents if isinstance(it, ast.Call)]
    elif instruction.startswith("BINARY_"):
        nodes = [it for it in source.parents if isinstance(it, ast.BinOp)]
        nodes = list(filter(flow.is_text_format, nodes))
    elif instruction.startswith(("FORMAT_", "CONVERT_")):
        nodes = [it for it in source.parents if isinstance(it, ast.FormattedValue)]
    if not hasattr(code, "co_positions"):
        return [it for it in nodes if it.lineno <= line <= (it.end_lineno or 0)]
    _, last, _, end = next(itertools.islice(code.co_positions(), offset // 2, None))
    return [it for it in nodes if (it.end_lineno, it.end_col_offset) == (last, end)]


def fate_of_condition(source: flow.Source, code: CodeType, offset: int, line: int) -> int:
    """The fate of a read that is no call of the source's own: a condition, an index or a size."""
    instruction = instruction_at(code, offset)
    if "JUMP" not in instruction and instruction != "TO_BOOL":
        return STEERS
    fates = [
        source.fate_of_test(it)
        for it in source.parents
        if isinstance(it, ast.If | ast.Assert)
        and it.lineno <= line <= (it.test.end_lineno or 0)
        and not any(isinstance(part, ast.BoolOp | ast.IfExp) for part in ast.walk(it.test))
    ]
    return max(fates, default=STEERS)


@functools.lru_cache(maxsize=4096)
def fate_at(
    code: CodeType, file: tuple[str, str], at: tuple[int, int], names: frozenset[str], form: int
) -> tuple[int, int | None]:
    """The fate of what an instruction gives, and the form in which the function returns that.

    The instruction is expected to call a function that has one of these names.
    """
    source = flow.source_of(*file)
    if source is None:
        return flow.lost(form), None
    nodes = expressions_at(source, code, *at)
    calls = [it for it in nodes if isinstance(it, ast.Call)]
    walk = flow.Walk(source)
    if named := [it for it in calls if flow.name_of(it) in names]:
        return max(walk.fate(it, form) for it in named), walk.returned
    if nodes and not calls and names in (READS, MAKES_TEXT):
        return max(walk.fate(it, TEXT) for it in nodes), walk.returned
    if names is not READS:  # The function was called by native code, or under another name.
        return flow.lost(form), None
    for call in calls:  # The function makes a number of the tensor, or copies it.
        library = getattr(getattr(call.func, "value", None), "id", "")
        if call.args and (library == "math" or flow.name_of(call) in flow.IGNORES_VALUES):
            return walk.fate(call.args[0], flow.CONVERTED), walk.returned
        if flow.name_of(call) == "copy_":
            return UNKNOWN, None
    return fate_of_condition(source, code, *at), None


def fate_in(frame: FrameType | None, is_text: bool = False) -> int:
    """The fate of the value that the frame is reading, or making text of."""
    worst, (names, form) = LOGGED, (MAKES_TEXT, TEXT) if is_text else (READS, INTACT)
    while frame is not None:
        code = frame.f_code
        file = code.co_filename, frame.f_globals.get("__name__", "")
        fate, returned = fate_at(code, file, (frame.f_lasti, frame.f_lineno), names, form)
        worst = max(worst, fate)
        if returned is None:
            return worst
        frame, names, form = frame.f_back, frozenset({code.co_name}), returned
    return max(worst, flow.lost(form))
