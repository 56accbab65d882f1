"""Removes each check of the core in turn, and lists any that no vector misses: python -m tools.mutate [FILE.py...]

A check is a statement that rejects, a call of a `check` function, or one alternative of a condition that rejects. The
kernels' known-answer test is left out: only faulty hardware can fail it, and it has a test of its own.
"""

import ast
import importlib.machinery
import multiprocessing
import re
import sys
from pathlib import Path

CORE = Path(__file__).parents[1] / "verifier" / "gotp_verifier"
FILES = [
    path
    for folder in ("wire", "reading", "trust", "audit", "sources", "api")
    for path in sorted((CORE / folder).glob("*.py"))
    if path.name != "checking.py"  # which is about files and folders, and no vector is
]
_REJECTS = re.compile(
    r"(?!selftest|raise ValueError\(f'tag)(?:raise (Rejected|Unchecked|Refused|ValueError)\(|yield Breach\("
    r"|breaches\.append\(|([\w.]+\.)?_?(check\w*|refuse|open_log)\()"
)
# Functions whose whole result is a check.
_SLOW = ("bundle", "transcript", "verify")
_SECONDS = 60  # a mutant that never answers fails too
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
            r"raise (Rejected|Unchecked|ValueError)|yield Breach", ast.unparse(node.body[-1])
        ):
            yield from alternatives(node.test, ast.Or)
        if isinstance(node, ast.FunctionDef) and node.name in _PREDICATES:
            for result in (it for it in ast.walk(node) if isinstance(it, ast.Return)):
                yield from alternatives(result, ast.And)


def run_mutant(path, index):
    """Exits 0 if every vector still passes."""
    tree = ast.parse(source := path.read_text())
    if index is not None:
        holder, at, replacement = list(mutations(tree))[index][2]
        holder[at] = replacement
    loader, get_code = importlib.machinery.SourceFileLoader, importlib.machinery.SourceFileLoader.get_code
    code = compile(ast.fix_missing_locations(tree), path, "exec")
    loader.get_code = lambda self, name: code if Path(self.path) == path else get_code(self, name)
    from gotp.conformance import adapter, runner

    levels = set(runner.OFFLINE_LEVELS) - {"arithmetic", "forward"}
    line = 0 if index is None else list(mutations(ast.parse(source)))[index][0]
    nearby = "\n".join(source.splitlines()[max(0, line - 3) : line + 4])

    def order(case):
        """The likeliest to fail go first, and the slowest last."""
        reason = f'"{case["expect"].get("reason")}"'
        return reason not in nearby, "summary" in case["name"], reason not in source, case["operation"] in _SLOW

    cases = sorted((case for level in levels for case in runner.load_cases(level)), key=order)
    try:
        sys.exit(any(runner.fault_in(adapter.answer, case) for case in cases))
    except Exception:
        sys.exit(1)


def survives(path, index):
    process = multiprocessing.get_context("fork").Process(target=run_mutant, args=(path, index))
    process.start()
    process.join(_SECONDS)
    process.kill()
    return process.exitcode == 0


if __name__ == "__main__":
    import cbor2, cryptography.hazmat.primitives.serialization, jsonschema, numpy, tokenizers  # noqa: E401, F401, I001

    if not survives(FILES[0], None):
        sys.exit("the vectors fail with no check removed")
    checks = [(path, at, *it[:2]) for path in FILES for at, it in enumerate(mutations(ast.parse(path.read_text())))]
    checks = [check for check in checks if not sys.argv[1:] or check[0].name in sys.argv[1:]]
    missed = 0
    for path, at, line, text in checks:
        if survives(path, at):
            missed += 1
            print(f"{path.relative_to(CORE)}:{line}: {text:.110}", flush=True)
    print(f"{len(checks) - missed} of {len(checks)} removed checks made a vector fail")
    sys.exit(bool(missed))
