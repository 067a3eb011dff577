import ast
import subprocess
import sys

from conftest import REPOSITORY

LAYERS = [
    {"__main__"},
    {"cli"},
    {"api"},
    {"training", "benchmarks"},
    {"evaluation"},
    {"products"},
    {"statistics"},
    {"run"},
    {"parallel"},
    {"search", "mocks"},
    {"readers", "catalog", "networks"},
    {"spectra"},
    {"physics"},
    {"plotting"},
    {"jit", "outputs"},
    {"errors", "files", "medians", "records", "whittaker"},
    {"__init__"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imports():
    """(package, module, what it imports) for all the source."""
    for path in (REPOSITORY / "qsoscan").rglob("*.py"):
        module = path.relative_to(REPOSITORY / "qsoscan").with_suffix("")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((module.parts[0], module.as_posix(), alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield module.parts[0], module.as_posix(), node.module


def test_packages_import_only_from_below():
    inner = [(package, name.split(".")[1]) for package, _, name in imports() if name.startswith("qsoscan.")]
    assert inner
    assert [(one, other) for one, other in inner if one != other and DEPTH[other] <= DEPTH[one]] == []


def test_the_backends_and_mpi_each_live_in_one_place():
    assert {package for package, _, name in imports() if name.startswith(("tensorflow", "jax"))} == {"networks"}
    assert {module for _, module, name in imports() if name.startswith("mpi4py")} == {"parallel/mpi"}


def test_no_backend_is_loaded_until_a_network_is_built():
    code = "import sys, qsoscan.api, qsoscan.run.driver; print({'keras', 'tensorflow', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_help_and_info_load_nothing_heavy():
    code = "import sys, qsoscan.cli, qsoscan.run.status; print({'keras', 'numba', 'mpi4py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
