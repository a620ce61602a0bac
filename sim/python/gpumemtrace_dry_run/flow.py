"""Follows a value that was read from the device through the source of one file."""

import ast
import functools
import linecache
import sys
from collections.abc import Iterator
from types import FunctionType

# A value's fate. If a value has several uses, the highest fate counts.
#   LOGGED   It is only logged.
#   ESCAPES  It goes where the source cannot be followed, but a float would keep its class.
#   UNKNOWN  It may or may not steer the program.
#   STEERS   It does steer the program.
LOGGED, ESCAPES, UNKNOWN, STEERS = range(4)

# A value's form: as it was read or after arithmetic, converted by native code, or made into text.
INTACT, CONVERTED, TEXT = range(3)

# The sets below have names of functions, grouped by what they do with a value.
LOGS = {
    *("print", "pprint", "write", "writelines", "writerow", "writerows", "dump", "echo"),
    *("save", "savez", "savetxt", "save_image", "imsave", "imwrite", "plot", "imshow", "title"),
    *("debug", "info", "success", "warn", "warning", "error", "exception", "critical"),
    *("log", "log_dict", "log_metric", "log_metrics", "add_scalar", "add_scalars", "add_text"),
    *("add_histogram", "add_image", "set_postfix", "set_postfix_str", "set_description"),
}
MAKES_TEXT = {"str", "repr", "format", "dumps", "pformat", "join"}
PASSES_ON = {"int", "bool", "round", "abs", "sum", "min", "max", "list", "tuple", "dict", "sorted"}
CONVERTS = {"float", "tensor", "as_tensor", "cat", "stack"}
MATHEMATICS = {"math", "np", "numpy", "statistics"}
SIZES = {"range", "empty", "zeros", "ones", "rand", "randn", "arange", "repeat", "tile", "split"}
LOOKS_UP = {"get", "pop", "index"}
SELECTS = {"nonzero", "flatnonzero", "argwhere", "where", "unique", "bincount", "set", "Counter"}
# The results of these do not depend on the values. A run is taken to have no NaN or infinity.
IGNORES_VALUES = {"len", "isinstance", "isnan", "isinf", "isfinite"}
INFINITY = {"float('inf')", "float('-inf')", "math.inf", "np.inf", "torch.inf"}
DESCRIBES = {"dtype", "shape", "device", "ndim"}
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
PASSING_NODES = (
    *(ast.Attribute, ast.BinOp, ast.Compare, ast.Tuple, ast.List, ast.Dict, ast.Starred),
    *(ast.keyword, ast.ListComp, ast.DictComp, ast.GeneratorExp, ast.UnaryOp, ast.Subscript),
    *(ast.IfExp, ast.JoinedStr),
)
MOST_NESTED_CALLS = 3

Function = ast.FunctionDef | ast.AsyncFunctionDef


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
    is_product = isinstance(getattr(node, "op", None), ast.Mult)
    return is_product and any(isinstance(it, ast.List | ast.Tuple) for it in sides)


def tests_for_nan(node: ast.AST) -> bool:
    """Whether this compares a number with itself, or with infinity."""
    if not isinstance(node, ast.Compare) or len(node.ops) != 1:
        return False
    sides = [ast.unparse(it).lstrip("-") for it in (node.left, *node.comparators)]
    is_equality = isinstance(node.ops[0], ast.Eq | ast.NotEq)
    return is_equality and (
        ast.dump(node.left) == ast.dump(node.comparators[0]) or any(it in INFINITY for it in sides)
    )


def only_reports(statement: ast.AST) -> bool:
    """Whether all that this statement can do is to log, or to raise an exception."""
    if isinstance(statement, ast.If):
        return all(map(only_reports, statement.body + statement.orelse)) and not any(
            isinstance(it, ast.If) for it in statement.body + statement.orelse
        )
    if isinstance(statement, ast.Expr):
        calls = (it for it in ast.walk(statement) if isinstance(it, ast.Call))
        return all(name_of(it) in LOGS | MAKES_TEXT | {"item"} for it in calls)
    return isinstance(statement, ast.Assert | ast.Raise | ast.Pass)


def lost(form: int) -> int:
    return ESCAPES if form == INTACT else UNKNOWN


class Source:
    def __init__(self, text: str, module: str) -> None:
        self.tree = ast.parse(text)
        self.module = module
        nodes = ast.walk(self.tree)
        self.parents = {child: it for it in nodes for child in ast.iter_child_nodes(it)}
        self.functions = [it for it in self.parents if isinstance(it, FUNCTIONS)]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def fate_of_test(self, statement: ast.AST) -> int:
        """A branch that only reports has no other work to choose, unless its error is caught."""
        may_be_caught = any(getattr(it, "handlers", None) for it in self.ancestors(statement))
        return UNKNOWN if only_reports(statement) and not may_be_caught else STEERS

    def callees(self, call: ast.Call) -> list[tuple["Source", Function]]:
        """The definitions of a function that is called by its bare name, or as a method of self."""
        name, is_bare = name_of(call), isinstance(call.func, ast.Name)
        if not is_bare and getattr(getattr(call.func, "value", None), "id", "") != "self":
            return []
        own = [
            (self, it)
            for it in self.functions
            if it.name == name and isinstance(self.parents[it], ast.ClassDef) != is_bare
        ]
        imported = getattr(sys.modules.get(self.module), "__dict__", {}).get(name)
        if own or not is_bare or type(imported) is not FunctionType:
            return own
        code = imported.__code__
        other = source_of(code.co_filename, imported.__globals__.get("__name__", ""))
        return [(other, it) for it in other.functions if it.name == code.co_name] if other else []


@functools.lru_cache(maxsize=32)
def source_of(path: str, module: str) -> Source | None:
    text = "".join(linecache.getlines(path))
    if path == "<string>" and sys.argv[:1] == ["-c"]:
        text = sys.orig_argv[-len(sys.argv)]
    try:
        return Source(text, module) if text else None
    except (SyntaxError, ValueError):
        return None


def parameter_for(node: ast.AST, call: ast.Call, function: Function) -> ast.arg | None:
    """The parameter of the function that receives this argument of the call."""
    given = function.args
    if isinstance(node, ast.keyword):
        named = (it for it in given.args + given.kwonlyargs if it.arg == node.arg)
        return next(named, given.kwarg) if node.arg else None
    places = given.posonlyargs + given.args
    if isinstance(call.func, ast.Attribute):
        if function.decorator_list:  # The method may be static.
            return None
        places = places[1:]
    if any(isinstance(it, ast.Starred) for it in call.args):
        return None if places else given.vararg
    at = next(at for at, it in enumerate(call.args) if it is node)
    return places[at] if at < len(places) else given.vararg


class Walk:
    """One search through a source, for what becomes of one value."""

    def __init__(self, source: Source, nested_calls: int = 0) -> None:
        self.source = source
        self.nested_calls = nested_calls
        self.seen: set[tuple[ast.AST, int]] = set()
        self.returned: int | None = None  # The form in which the function returns the value.

    def fate_of_name(self, name: str, scope: ast.AST, form: int, is_changed: bool = False) -> int:
        nodes = list(ast.walk(scope))
        names = [it for it in nodes if isinstance(it, ast.Name) and it.id == name]
        stores = [self.source.parents[it] for it in names if isinstance(it.ctx, ast.Store)]
        is_alias = any(
            isinstance(it, ast.Assign) and isinstance(it.value, ast.Name | ast.Attribute)
            for it in stores
        )
        is_shared = (is_changed and (is_alias or not stores)) or (
            scope is not self.source.tree
            and any(isinstance(it, ast.Global | ast.Nonlocal) and name in it.names for it in nodes)
        )
        uses = [self.fate(it, form) for it in names if isinstance(it.ctx, ast.Load)]
        return max([lost(form) if is_shared else LOGGED, *uses])

    def fate_of_target(self, target: ast.AST, form: int, is_changed: bool = False) -> int:
        """The fate of a value that is assigned to `target` or, if `is_changed`, added to it."""
        if isinstance(target, ast.Tuple | ast.List):
            return max((self.fate_of_target(it, form) for it in target.elts), default=LOGGED)
        if isinstance(target, ast.Subscript):
            return self.fate_of_target(target.value, form, is_changed=True)
        if not isinstance(target, ast.Name):
            return lost(form)
        scopes = (it for it in self.source.ancestors(target) if isinstance(it, FUNCTIONS))
        return self.fate_of_name(target.id, next(scopes, self.source.tree), form, is_changed)

    def fate_in_callees(self, node: ast.AST, call: ast.Call, form: int) -> int:
        callees = self.source.callees(call) if self.nested_calls < MOST_NESTED_CALLS else []
        worst = LOGGED if callees else lost(form)
        for source, function in callees:
            parameter = parameter_for(node, call, function)
            if parameter is None:
                return lost(form)
            inner = Walk(source, self.nested_calls + 1)
            inside = inner.fate_of_name(parameter.arg, function, form)
            # A float that has kept its class names the very line that it steers.
            worst = max(worst, ESCAPES if inside == STEERS and form == INTACT else inside)
            if inner.returned is not None:
                worst = max(worst, self.fate(call, inner.returned))
        return worst

    def fate_in_call(self, node: ast.AST, call: ast.Call, form: int) -> int:
        name, owner = name_of(call), getattr(call.func, "value", None)
        if name in SELECTS:
            return STEERS
        if node is call.func:
            return self.fate(call, form)
        if owner is None and any(it is self.source for it, _ in self.source.callees(call)):
            return self.fate_in_callees(node, call, form)
        if name in SIZES or (name in LOOKS_UP and node in call.args[:1]):
            return STEERS
        if name in MAKES_TEXT:
            return self.fate(call, TEXT)
        if name in IGNORES_VALUES:
            return self.fate(call, CONVERTED) if name == "len" and form == TEXT else LOGGED
        library = getattr(owner, "id", "")
        is_logarithm = name == "log" and (owner is None or library in {"torch", *MATHEMATICS})
        if name in LOGS and not is_logarithm:
            return LOGGED
        if name in CONVERTS or library in MATHEMATICS:
            return self.fate(call, max(form, CONVERTED))
        if name in PASSES_ON and owner is None:
            return self.fate(call, form)
        if name in ("append", "extend", "update") and owner is not None:
            # Only a dictionary's update is known to do nothing but keep the value.
            is_kept = name != "update" or isinstance(node, ast.Dict | ast.keyword)
            kept = self.fate_of_target(owner, form, is_changed=True)
            return max(kept, LOGGED if is_kept else lost(form))
        if isinstance(self.source.parents[call], ast.Raise):
            return LOGGED
        return self.fate_in_callees(node, call, form)

    def fate(self, node: ast.AST, form: int) -> int:
        if (node, form) in self.seen:
            return LOGGED
        self.seen.add((node, form))
        parent = self.source.parents[node]
        is_message = getattr(parent, "msg", None) is node
        if isinstance(parent, ast.Expr) or is_message or tests_for_nan(parent):
            return LOGGED
        if isinstance(parent, ast.FormattedValue) or is_text_format(parent):
            return self.fate(parent, TEXT)
        if getattr(parent, "test", None) is node:
            return self.source.fate_of_test(parent)
        if isinstance(parent, ast.BoolOp | ast.Slice | ast.Set | ast.SetComp):
            return STEERS
        if getattr(parent, "slice", None) is node or repeats_a_list(parent):
            return STEERS
        if isinstance(parent, ast.Attribute) and parent.attr in DESCRIBES:
            return LOGGED
        if isinstance(parent, ast.Return):
            self.returned = max(form, self.returned or INTACT)  # The caller shows the rest.
            return LOGGED
        if isinstance(parent, ast.Call):
            return self.fate_in_call(node, parent, form)
        if isinstance(parent, ast.Assign):
            return max(self.fate_of_target(it, form) for it in parent.targets)
        if isinstance(parent, ast.comprehension) and node in parent.ifs:
            return STEERS
        if isinstance(parent, ast.AugAssign | ast.AnnAssign | ast.For | ast.comprehension):
            return self.fate_of_target(parent.target, form)
        if isinstance(parent, ast.NamedExpr):
            return max(self.fate_of_target(parent.target, form), self.fate(parent, form))
        if isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Store):
            return LOGGED
        return self.fate(parent, form) if isinstance(parent, PASSING_NODES) else lost(form)
