"""Follows a value through the source of the function that read it from the device."""

import ast
import functools
import itertools
import linecache
import opcode
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

# A value's fate: it is only logged, it may or may not steer the program, or it does steer it.
# If a value has several uses, the highest fate counts.
LOGGED, UNKNOWN, STEERS = range(3)

# The sets below have names of functions, grouped by what they do with a value.
READS = {"item", "tolist", "cpu", "to", "numpy", "float", "int", "bool", "array", "asarray"}
LOGS = {
    *("print", "pprint", "str", "repr", "format", "write", "dump", "dumps", "save", "plot"),
    *("debug", "info", "warning", "error", "log", "log_dict", "log_metric", "log_metrics"),
    *("add_scalar", "add_scalars", "add_histogram", "add_image", "set_postfix", "set_description"),
}
PASSES_ON = {"float", "int", "bool", "round", "abs", "sum", "min", "max", "list", "tuple", "dict"}
MATHEMATICS = {"math", "np", "numpy", "statistics"}
SIZES = {"range", "empty", "zeros", "ones", "rand", "randn", "arange", "repeat", "tile", "split"}
SELECTS = {"nonzero", "flatnonzero", "argwhere", "where", "unique", "bincount", "set", "Counter"}
# The results of these do not depend on the values. A run is taken to have no NaN or infinity.
IGNORES_VALUES = {"len", "isinstance", "isnan", "isinf", "isfinite"}
DESCRIBES = {"dtype", "shape", "device", "ndim"}
COLLECTS = {"append", "extend", "add", "update"}
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
PASSING_NODES = (
    *(ast.Attribute, ast.BinOp, ast.Compare, ast.Tuple, ast.List, ast.Dict, ast.Starred),
    *(ast.keyword, ast.ListComp, ast.DictComp, ast.GeneratorExp, ast.UnaryOp),
)


def name_of(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def is_text_format(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.BinOp)
        and isinstance(node.left, ast.Constant)
        and isinstance(node.left.value, str)
        and isinstance(node.op, ast.Mod)
    )


def repeats_a_list(node: ast.AST) -> bool:
    sides = (node.left, node.right) if isinstance(node, ast.BinOp) else ()
    return any(isinstance(it, ast.List | ast.Tuple) for it in sides)


class Source:
    def __init__(self, text: str) -> None:
        self.tree = ast.parse(text)
        nodes = ast.walk(self.tree)
        self.parents = {child: it for it in nodes for child in ast.iter_child_nodes(it)}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def fate_of_target(self, target: ast.AST, seen: set[ast.AST], is_changed: bool = False) -> int:
        """The fate of a value that is assigned to `target` or, if `is_changed`, added to it."""
        if isinstance(target, ast.Tuple | ast.List):
            return max((self.fate_of_target(it, seen) for it in target.elts), default=LOGGED)
        if isinstance(target, ast.Subscript):
            return self.fate_of_target(target.value, seen, is_changed=True)
        if not isinstance(target, ast.Name):
            return UNKNOWN
        scope = next((it for it in self.ancestors(target) if isinstance(it, FUNCTIONS)), self.tree)
        nodes = list(ast.walk(scope))
        names = [it for it in nodes if isinstance(it, ast.Name) and it.id == target.id]
        is_shared = scope is not self.tree and (
            any(isinstance(it, ast.Global | ast.Nonlocal) and target.id in it.names for it in nodes)
            or (is_changed and not any(isinstance(it.ctx, ast.Store) for it in names))
        )
        uses = (self.fate(it, seen) for it in names if isinstance(it.ctx, ast.Load))
        return max(UNKNOWN if is_shared else LOGGED, max(uses, default=LOGGED))

    def fate_in_call(self, node: ast.AST, call: ast.Call, seen: set[ast.AST]) -> int:
        name, owner = name_of(call), getattr(call.func, "value", None)
        if name in SELECTS or (name in SIZES and node is not call.func):
            return STEERS
        if node is call.func or name in ("tensor", "as_tensor"):
            return self.fate(call, seen)
        if name in IGNORES_VALUES:
            return LOGGED
        if getattr(owner, "id", "") in MATHEMATICS or (name in PASSES_ON and owner is None):
            return self.fate(call, seen)
        if name in COLLECTS and owner is not None:
            return self.fate_of_target(owner, seen, is_changed=True)
        is_logarithm = name == "log" and getattr(owner, "id", "torch") == "torch"
        return LOGGED if name in LOGS and not is_logarithm else UNKNOWN

    def fate(self, node: ast.AST, seen: set[ast.AST]) -> int:
        if node in seen:
            return LOGGED
        seen.add(node)
        parent = self.parents[node]
        if isinstance(parent, ast.FormattedValue | ast.Expr) or is_text_format(parent):
            return LOGGED
        if getattr(parent, "test", None) is node or isinstance(parent, ast.BoolOp | ast.Slice):
            return STEERS
        if isinstance(parent, ast.Subscript) and parent.slice is node:
            return STEERS
        if isinstance(parent, ast.Set | ast.SetComp) or repeats_a_list(parent):
            return STEERS
        if isinstance(parent, ast.Attribute) and parent.attr in DESCRIBES:
            return LOGGED
        if isinstance(parent, ast.Return):
            seen.add(parent)  # The caller's frame shows what becomes of it.
            return LOGGED
        if isinstance(parent, ast.Call):
            return self.fate_in_call(node, parent, seen)
        if isinstance(parent, ast.Assign):
            return max(self.fate_of_target(it, seen) for it in parent.targets)
        if isinstance(parent, ast.comprehension) and node in parent.ifs:
            return STEERS
        if isinstance(parent, ast.AugAssign | ast.AnnAssign | ast.For | ast.comprehension):
            return self.fate_of_target(parent.target, seen)
        if isinstance(parent, ast.NamedExpr):
            return max(self.fate_of_target(parent.target, seen), self.fate(parent, seen))
        if isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Store):
            return LOGGED
        if isinstance(parent, (*PASSING_NODES, ast.Subscript, ast.IfExp)):
            return self.fate(parent, seen)
        return UNKNOWN


@functools.lru_cache(maxsize=32)
def source_of(path: str) -> Source | None:
    text = "".join(linecache.getlines(path))
    if path == "<string>" and sys.argv[:1] == ["-c"]:
        text = sys.orig_argv[-len(sys.argv)]
    try:
        return Source(text) if text else None
    except (SyntaxError, ValueError):
        return None


@functools.lru_cache(maxsize=4096)
def fate_at(code: CodeType, path: str, offset: int, line: int, callee: str) -> tuple[int, bool]:
    """The fate of what the instruction at this offset gives, and whether the function returns it.

    The instruction calls the function `callee`, or reads from the device if that is empty.
    """
    source = source_of(path)
    if source is None:
        return UNKNOWN, False
    # A read that is no call in the source is a condition or a size, so it steers. A callee that the
    # source does not name was called by native code.
    otherwise = UNKNOWN if callee else STEERS
    nodes = [it for it in source.parents if isinstance(it, ast.Call | ast.BinOp)]
    if hasattr(code, "co_positions"):
        _, last, _, end = next(itertools.islice(code.co_positions(), offset // 2, None))
        nodes = [it for it in nodes if (it.end_lineno, it.end_col_offset) == (last, end)]
        # In `if f():`, the condition ends where the call does, but is a read of its own.
        if not is_call_or_format(code, offset):
            return otherwise, False
    else:
        nodes = [it for it in nodes if it.lineno <= line <= (it.end_lineno or 0)]
    if any(map(is_text_format, nodes)) and not any(isinstance(it, ast.Call) for it in nodes):
        return LOGGED, False
    names = {callee} if callee else READS
    calls = [it for it in nodes if isinstance(it, ast.Call) and name_of(it) in names]
    seen: set[ast.AST] = set()
    fate = max((source.fate(it, seen) for it in calls), default=otherwise)
    return fate, any(isinstance(it, ast.Return) for it in seen)


def fate_in(frame: FrameType | None) -> int:
    """The fate of the value that the frame is reading, there and in the frames it returns to."""
    worst, callee = LOGGED, ""
    while frame is not None:
        code = frame.f_code
        fate, is_returned = fate_at(code, code.co_filename, frame.f_lasti, frame.f_lineno, callee)
        worst = max(worst, fate)
        if not is_returned:
            return worst
        frame, callee = frame.f_back, code.co_name
    return max(worst, UNKNOWN)


def is_call_or_format(code: CodeType, offset: int) -> bool:
    """Whether the instruction at this offset is a call, or an operator such as %."""
    while offset > 0 and opcode.opname[code.co_code[offset]] == "CACHE":
        offset -= 2
    name = opcode.opname[code.co_code[offset]]
    return "CALL" in name or name == "BINARY_OP"
