import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "inspector"
LAYERS = """__init__ __main__ cli notebook api fitting comparison picture report display files audit
rewrite render viewer advice capture graph examples errors""".split()


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "inspector":
            for alias in node.names:
                yield f"{node.module}.{alias.name}".split(".")[1]


def test_imports_point_only_down():
    upward = [
        (path.name, imported)
        for path in PACKAGE.rglob("*.py")
        if "node_modules" not in path.parts
        for imported in imported_layers(path)
        if LAYERS.index(imported) < LAYERS.index(Path(path.relative_to(PACKAGE).parts[0]).stem)
    ]
    assert upward == []
