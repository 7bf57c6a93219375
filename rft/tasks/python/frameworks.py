"""Tests that are written for a runner, such as unittest, pytest or HumanEval's, made to run by themselves."""

import ast
import builtins
import re
import sys

from rft.tasks.python.gaps import is_installed
from rft.tasks.python.standins import StandIns
from rft.tasks.python.syntax import DEFINITIONS, IMPORTS, bound, parse, used, walk

RUNNERS = ("unittest", "pytest")

_USUAL_MODULES = ("solution", "solutions", "main", "submission", "answer", "candidate", "program")
_RUNNERS_WORK = re.compile(r"\A(?!assert\b).*?\b(?:sys\.path|\w*TestLoader|\w*TestRunner)\b")
_EQUALITIES = ("", "List", "Tuple", "Dict", "Set", "MultiLine")
_ASSERTIONS = {
    **{f"assert{kind}Equal": "{} == {}" for kind in _EQUALITIES},
    "assertEquals": "{} == {}",
    "assertSequenceEqual": "[*{}] == [*{}]",
    "assertNotEqual": "{} != {}",
    "assertTrue": "{}",
    "assertFalse": "not {}",
    "assertIs": "{} is {}",
    "assertIsNot": "{} is not {}",
    "assertIsNone": "{} is None",
    "assertIsNotNone": "{} is not None",
    "assertIn": "{} in {}",
    "assertNotIn": "{} not in {}",
    "assertIsInstance": "isinstance({}, {})",
    "assertNotIsInstance": "not isinstance({}, {})",
    "assertGreater": "{} > {}",
    "assertGreaterEqual": "{} >= {}",
    "assertLess": "{} < {}",
    "assertLessEqual": "{} <= {}",
    "fail": "False",
}


def runnable(body: list[ast.stmt], entry_point: str) -> list[ast.stmt]:
    """Raises ValueError, with the reason in words."""
    body = [one for one in body if isinstance(one, DEFINITIONS) or not _RUNNERS_WORK.search(ast.unparse(one))]
    body = _Assertions().visit(ast.Module(_without_solution(body, entry_point), [])).body
    body += _calls_of_tests(body, entry_point)
    needed = {*used(body), "*"}
    # An import that nothing uses is no reason not to run the tests.
    body = [one for one in body if not isinstance(one, IMPORTS) or needed & {*bound([one])}]
    return StandIns(RUNNERS).visit(ast.Module(body, [])).body


def testers(body: list[ast.stmt]) -> set[str]:
    """The functions and classes that assert, themselves or through another."""
    found: set[str] = set()
    definitions = [one for one in body if isinstance(one, DEFINITIONS)]
    while (more := {one.name for one in definitions if asserts(one, found)}) != found:
        found = more
    return found


def asserts(statement: ast.AST, testers: set[str]) -> bool:
    called = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))
    names = (getattr(one, "attr", None) or getattr(one, "id", "") for one in called)
    return (
        any(isinstance(node, ast.Assert) for node in ast.walk(statement))
        or any(name.startswith("assert") or name == "raises" for name in names)
        or bool(testers & {*used([statement])})
    )


def _calls_of_tests(body: list[ast.stmt], entry_point: str) -> list[ast.stmt]:
    """Of those that are defined, and left for a runner to call."""
    called, asserting, calls = {*used(body)}, testers(body), []
    classes = {one.name: one for one in body if isinstance(one, ast.ClassDef)}
    for one in body:
        if isinstance(one, ast.ClassDef) and one.name in asserting:
            methods = _methods(one, classes)
            before = [name for name in ("setUp", "setup_method") if name in methods]
            after = [name for name in ("tearDown", "teardown_method") if name in methods]
            for test in (name for name in methods if name.startswith(("test", "runTest"))):
                steps = ", ".join(f"case.{name}()" for name in (*before, test, *after))
                calls.append(f"(lambda case: [{steps}])({one.name}())")
        elif isinstance(one, ast.FunctionDef) and one.name in asserting - called:
            given = one.args.args[: len(one.args.args) - len(one.args.defaults)]
            if not given or one.decorator_list or "pytest" in called:
                calls.append(f"{one.name}()")
            elif len(given) == 1 and entry_point:
                calls.append(f"{one.name}({entry_point})")
            else:
                raise ValueError(f"nothing says what to call {one.name} with, such as a column entry_point")
    return parse("\n".join(calls)).body


def _methods(owner: ast.ClassDef, classes: dict[str, ast.ClassDef]) -> list[str]:
    others = {name: one for name, one in classes.items() if name != owner.name}
    inherited = [
        name for base in used(owner.bases) if base in others for name in _methods(others[base], others)
    ]
    return [*dict.fromkeys([*inherited, *bound(owner.body, nested=False)])]


def _without_solution(body: list[ast.stmt], entry_point: str) -> list[ast.stmt]:
    """The module that the tests import the response from is the sandbox's own."""
    modules = [
        module
        for one in walk(body)
        if isinstance(one, IMPORTS)
        for module in ([alias.name for alias in one.names] if isinstance(one, ast.Import) else [one.module])
        if module
    ]
    dotted = {getattr(node.value, "id", "") for node in walk(body) if isinstance(node, ast.Attribute)}
    imported = {*bound(one for one in walk(body) if isinstance(one, ast.ImportFrom))}
    # As in `from app import solution`.
    modules = [*(one for one in _USUAL_MODULES if one in dotted & imported), *modules]
    usual = [one for one in modules if one.rpartition(".")[2].lower() in _USUAL_MODULES]
    strange = [one for one in modules if one not in RUNNERS and not is_installed(one)]
    # Where the tests get at the response in another way, a strange module is just a missing package.
    free = {*used(body)} - {*bound(body)} - sys.stdlib_module_names - {*dir(builtins)}
    is_reached = bool(free or entry_point) and not {entry_point, "*"} & {*bound(body)}
    module = next(iter(usual or ([] if is_reached else strange)), None)
    return _Solution(module).visit(ast.Module(body, [])).body if module else body


class _Solution(ast.NodeTransformer):
    def __init__(self, module: str) -> None:
        self._module, self._spellings = module, {module}

    def visit_Import(self, node: ast.Import) -> ast.stmt:
        self._spellings |= {one.asname for one in node.names if one.asname and one.name == self._module}
        others = [one for one in node.names if one.name != self._module]
        return ast.Import(others) if others else ast.Pass()

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        if node.module != self._module:
            return (
                [self.visit_Import(ast.Import(node.names))]
                if [one.name for one in node.names] == [self._module]
                else [node]
            )
        renamed = (f"{one.asname} = {one.name}" for one in node.names if one.asname)
        return parse("\n".join(renamed) or "pass").body

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        is_member = ast.unparse(node.value) in self._spellings
        return ast.Name(node.attr, node.ctx) if is_member else self.generic_visit(node)


class _Assertions(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        match node.value:
            case ast.Call(ast.Attribute(ast.Name(), name), given, named) if name in _ASSERTIONS:
                given = [*given, *(one.value for one in named)]
                if len(given) >= _ASSERTIONS[name].count("{}"):
                    test = _ASSERTIONS[name].format(*(f"({ast.unparse(one)})" for one in given))
                    return parse(f"assert {test}").body[0]
        return node
