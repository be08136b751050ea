"""The import rules of docs/architecture.md. Function-level and lazy imports count too."""

import ast
import importlib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = {
    "": "lcp_core data_prep lcp_lab",
    "lcp_core": "errors safe_io grouping objects targets geometry hand model losses metrics extensions presets",
    "data_prep": "io sample render workers crop_config store own datasets synthetic loading cli",
    "data_prep.synthetic": "sampling objects own_objects ycb_objects hand appearance scene distractors tasks generate "
    "stream",
    "lcp_lab": "viz inference evaluation analysis training demo explore your_photos classroom cli __main__",
    "lcp_lab.inference": "postprocess weights runtime predictor attention localization estimator tracker export ahead "
    "output_names sequence video_color video_files video",
}
"""For each package, its entries from the lowest layer to the highest. An entry imports only from earlier ones."""
MAX_PAPER_LINE_COUNT = 2000

PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in LAYERS[""].split()
    for path in (ROOT / package).rglob("*.py")
}
PACKAGES = sorted(name for name, path in PATHS.items() if path.stem == "__init__")


def list_imports(path):
    """Return (module, name) for each import from this project in the file `path`. `name` is None for a module."""
    imports = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            imports += [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                imports.append((submodule, None) if submodule in PATHS else (node.module, alias.name))
    return [(module, name) for module, name in imports if module.partition(".")[0] in PATHS]


@pytest.fixture(scope="module")
def import_graph():
    return {module: {imported_module for imported_module, _ in list_imports(path)} for module, path in PATHS.items()}


def get_entry(module, package):
    """Return the entry of `package` that contains `module`, or None."""
    prefix = f"{package}." if package else ""
    return module.removeprefix(prefix).partition(".")[0] if module.startswith(prefix) else None


@pytest.mark.parametrize("package", LAYERS)
def test_entries_import_only_from_lower_layers(package, import_graph):
    layers = LAYERS[package].split()
    assert {get_entry(module, package) for module in PATHS} - {None} == set(layers)
    violations = [
        (module, imported_module)
        for module, imports in import_graph.items()
        for imported_module in imports
        if (entry := get_entry(module, package))
        and (imported_entry := get_entry(imported_module, package))
        and layers.index(imported_entry) > layers.index(entry)
    ]
    assert violations == []


def test_import_graph_has_no_cycle(import_graph):
    assert set(TopologicalSorter(import_graph).static_order()) == set(PATHS)


def test_paper_core_is_small_and_imports_no_extension(import_graph):
    excluded_modules = ("lcp_core.extensions", "lcp_core.presets")
    modules = [module for module in PATHS if module.startswith("lcp_core.") and not module.startswith(excluded_modules)]
    assert sum(len(PATHS[module].read_bytes().splitlines()) for module in modules) < MAX_PAPER_LINE_COUNT
    imports = {imported_module for module in modules for imported_module in import_graph[module]}
    assert [
        imported_module
        for imported_module in imports
        if imported_module == "lcp_core" or imported_module.startswith(excluded_modules)
    ] == []


def test_postprocess_does_not_import_torch():
    paths = sorted((ROOT / "lcp_lab/inference/postprocess").glob("*.py"))
    assert paths and [path.name for path in paths if b"torch" in path.read_bytes()] == []


@pytest.mark.parametrize("package", PACKAGES)
def test_package_exports_its_public_names_lazily(package):
    statements = ast.parse(PATHS[package].read_bytes()).body
    assert all(node.is_lazy for node in statements if isinstance(node, ast.Import | ast.ImportFrom))
    assert not [node for node in statements if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    module = importlib.import_module(package)
    assert all(getattr(module, name) is not None for name in getattr(module, "__all__", ()))


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.py")), ids=lambda path: path.stem)
def test_notebook_imports_only_public_names(path):
    private_imports = []
    for module, name in list_imports(path):
        package, _, name = (module, "", name) if name else module.rpartition(".")
        if package and (package not in PACKAGES or name not in importlib.import_module(package).__all__):
            private_imports.append(f"{package}.{name}")
    assert private_imports == []
