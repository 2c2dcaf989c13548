import ast
import pkgutil
import subprocess
import sys
from pathlib import Path

import offstat


def test_every_public_name_loads_and_is_in_the_stub():
    stub = ast.parse(Path(offstat.__file__).with_suffix(".pyi").read_text())
    listed = {n.names[0].name: n.module for n in stub.body if isinstance(n, ast.ImportFrom)}
    assert listed == {name: getattr(offstat, name).__module__ for name in offstat.__all__}


def test_the_version_is_the_same_everywhere():
    root, version = Path(__file__).parents[1], offstat.__version__
    for name, line in {
        "pyproject.toml": f'version = "{version}"',
        "CITATION.cff": f"version: {version}",
        "CHANGELOG.md": f"## {version}",
    }.items():
        assert line in (root / name).read_text("utf-8").splitlines(), name


def test_no_public_name_is_a_subpackage():
    assert not {module.name for module in pkgutil.iter_modules(offstat.__path__)} & {
        *offstat.__all__
    }


def test_help_imports_no_numerical_library():
    code = "import sys; from offstat.cli.main import main; main(['--help']); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "publish" in run.stdout
    assert not {"numpy", "pandas", "numba"} & set(run.stdout.split())


def test_a_command_loads_no_heavy_library_before_it_needs_one():
    code = "import sys; from offstat.cli.main import main; main(['suppress', '--help'])"
    command = [sys.executable, "-c", f"{code}; print(*sys.modules)"]
    words = set(subprocess.check_output(command, text=True).split())
    assert {"--keys", "pandas"} <= words
    assert not {"numba", "scipy", "matplotlib", "formulaic", "dask"} & words
