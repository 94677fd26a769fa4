"""The package's import graph."""

import ast
import graphlib
import subprocess
import sys

from helpers import ROOT

PACKAGE = ROOT / "depthjax"
# Each layer may import only those before it.
LAYERS = [
    *("errors", "structures", "utils", "backends", "configs", "preprocessing", "io", "synthetic"),
    *("datasets", "ops", "kernels", "models", "detection", "tracking", "methods", "runs"),
    *("streaming", "inference", "exporting", "training", "visualization", "evaluation"),
    *("experiments", "cli"),
]
LAYERS_WITHOUT_JAX = ["configs", "preprocessing", "io", "synthetic", "tracking", "streaming", "cli"]
MODULES_WITHOUT_JAX = ["depthjax.inference.recognizer", "depthjax.visualization.preview"]


def find_modules():
    """Returns each module's path by dotted name, except for the package's lazy front."""
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in sorted(PACKAGE.rglob("*.py"))
        if path != PACKAGE / "__init__.py"
    }


def build_import_graph():
    """Returns the modules that each module imports, within functions and for typing too."""
    modules, graph = find_modules(), {}
    for name, path in modules.items():
        graph[name] = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                graph[name].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}"
                    graph[name].add(submodule if submodule in modules else node.module)
        graph[name] &= modules.keys()
    return graph


def get_layer(module):
    return module.split(".")[1]


def test_layers_import_only_earlier_layers():
    violations = [
        f"{module} imports {imported}"
        for module, imports in build_import_graph().items()
        for imported in imports
        if LAYERS.index(get_layer(imported)) > LAYERS.index(get_layer(module))
    ]
    assert not violations


def test_module_imports_are_acyclic():
    graph = build_import_graph()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == graph.keys()


def test_runtime_modules_import_without_jax():
    names = [name for name in find_modules() if get_layer(name) in LAYERS_WITHOUT_JAX]
    script = (
        "import importlib, sys\n"
        "for name in sys.argv[1:]:\n"
        "    importlib.import_module(name)\n"
        "    assert 'jax' not in sys.modules, name"
    )
    subprocess.run([sys.executable, "-c", script, *names, *MODULES_WITHOUT_JAX], check=True)
