"""Imports follow the order of the table in docs/architecture.md."""

import ast
import re
import subprocess
import sys

import pytest
from repository import ROOT

ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()
PACKAGES = re.findall(r"^\| `([\w.]+)` \|", ARCHITECTURE, re.MULTILINE)
JAX_FREE_PACKAGES = PACKAGES[PACKAGES.index("dentaljax.backend") + 1 :]


def list_source_files(package):
    return sorted((ROOT / package.replace(".", "/")).rglob("*.py"))


def get_module_name(file):
    return ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def find_imports(file, packages):
    """Return the full dotted names that `file` imports from any of `packages`, at any nesting depth."""
    names = []
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    return [name for name in names if any(f"{name}.".startswith(f"{package}.") for package in packages)]


def test_table_lists_every_package():
    packages = {get_module_name(file) for file in ROOT.glob("dentaljax/*/__init__.py")}
    assert set(PACKAGES) == {*packages, "tfds_builders"}


@pytest.mark.parametrize("package", PACKAGES)
def test_package_imports_only_packages_below_it(package):
    forbidden = [*PACKAGES[: PACKAGES.index(package)], "configs", "benchmarks"]
    if package not in ("dentaljax.datasets", "tfds_builders"):
        forbidden.append("tfds_builders")
    violations = {file: names for file in list_source_files(package) if (names := find_imports(file, forbidden))}
    assert not violations


def test_top_level_modules_import_no_package():
    assert not [name for file in ROOT.glob("dentaljax/[a-z]*.py") for name in find_imports(file, PACKAGES)]


def test_lower_packages_import_with_jax_blocked():
    modules = [get_module_name(file) for package in JAX_FREE_PACKAGES for file in list_source_files(package)]
    code = f"""
import importlib, sys
sys.modules.update(jax=None, jaxlib=None, flax=None)
for name in {modules}:
    importlib.import_module(name)
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "dentaljax.segmentation.numbering" in modules
    assert result.returncode == 0, result.stderr


def test_only_dispatch_inspects_the_device_type():
    pattern = re.compile(r"default_backend\(|\.platform\b(?<!sys\.platform)")
    files = [file for file in list_source_files("dentaljax") if pattern.search(file.read_text("utf-8"))]
    assert [get_module_name(file) for file in files] == ["dentaljax.backend.dispatch"]
