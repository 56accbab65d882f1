"""Removes each check of the core in turn, and lists any that no vector misses: python -m tools.mutate

A check is a statement that rejects, a call of a `check` function, or one alternative of a condition that rejects.
"""

import ast
import importlib.machinery
import multiprocessing
import re
import sys
from pathlib import Path

CORE = Path(__file__).parents[1] / "verifier" / "gotp_verifier"
FILES = [path for folder in ("wire", "reading", "trust", "audit") for path in sorted((CORE / folder).glob("*.py"))]
_REJECTS = re.compile(
    r"raise (Rejected|Unchecked|Refused)\(|yield Breach\(|breaches\.append\(|([\w.]+\.)?_?(check\w*|refuse|open_log)\("
)
# Functions whose whole result is a check.
_PREDICATES = ("_is_sound", "is_consistent", "signed_by", "includes", "extends")


def mutations(tree):
    """(line, what was removed, how to remove it) for each check."""

    def alternatives(test, operator):
        for node in ast.walk(test):
            if isinstance(node, ast.BoolOp) and isinstance(node.op, operator):
                for at, value in enumerate(node.values):
                    # An alternative that also binds a name is still evaluated.
                    idle = ast.Constant(operator is ast.And)
                    if any(isinstance(it, ast.NamedExpr) for it in ast.walk(value)):
                        idle = ast.BoolOp(ast.Or() if operator is ast.And else ast.And(), [value, idle])
                    yield value.lineno, ast.unparse(value), (node.values, at, idle)

    for node in ast.walk(tree):
        for body in (getattr(node, name, None) for name in ("body", "orelse")):
            for at, statement in enumerate(body if isinstance(body, list) else ()):
                if isinstance(statement, ast.Raise | ast.Expr) and _REJECTS.match(ast.unparse(statement)):
                    yield statement.lineno, ast.unparse(statement), (body, at, ast.Pass())
        if isinstance(node, ast.If) and re.match(
            r"raise (Rejected|Unchecked)|yield Breach", ast.unparse(node.body[-1])
        ):
            yield from alternatives(node.test, ast.Or)
        if isinstance(node, ast.FunctionDef) and node.name in _PREDICATES:
            for result in (it for it in ast.walk(node) if isinstance(it, ast.Return)):
                yield from alternatives(result, ast.And)


def run_mutant(path, index):
    """Exits 0 if every vector still passes."""
    tree = ast.parse(path.read_text())
    if index is not None:
        holder, at, replacement = list(mutations(tree))[index][2]
        holder[at] = replacement
    loader, get_code = importlib.machinery.SourceFileLoader, importlib.machinery.SourceFileLoader.get_code
    code = compile(ast.fix_missing_locations(tree), path, "exec")
    loader.get_code = lambda self, name: code if Path(self.path) == path else get_code(self, name)
    from gotp.conformance import adapter, runner

    cases = [
        case
        for level in runner.OFFLINE_LEVELS
        if level not in ("arithmetic", "forward")
        for case in runner.load_cases(level)
    ]
    # The likeliest to fail go first: those whose reason this file can give.
    cases.sort(key=lambda case, text=path.read_text(): f'"{case["expect"].get("reason")}"' not in text)  # noqa: B008
    try:
        sys.exit(any(runner.fault_in(adapter.answer, case) for case in cases))
    except Exception:
        sys.exit(1)


def survives(path, index):
    process = multiprocessing.get_context("fork").Process(target=run_mutant, args=(path, index))
    process.start()
    process.join()
    return process.exitcode == 0


if __name__ == "__main__":
    import cbor2, cryptography.hazmat.primitives.serialization, jsonschema, numpy, tokenizers  # noqa: E401, F401, I001

    if not survives(FILES[0], None):
        sys.exit("the vectors fail with no check removed")
    checks = [(path, at, *it[:2]) for path in FILES for at, it in enumerate(mutations(ast.parse(path.read_text())))]
    survivors = [
        f"{path.relative_to(CORE)}:{line}: {text:.110}" for path, at, line, text in checks if survives(path, at)
    ]
    print(*survivors, f"{len(checks) - len(survivors)} of {len(checks)} removed checks made a vector fail", sep="\n")
    sys.exit(bool(survivors))
