import json
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from offstat.cli.main import main

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
COUNTS = 'noisy-counts a.csv --by x --levels \'x = ["a", "b"]\' --epsilon 1'


@pytest.mark.parametrize(
    ("extra", "package", "line"),
    [
        ("parquet", "pyarrow.parquet", "key-frequencies a.csv --keys x --out b.parquet"),
        ("geo", "shapely", "change-support a.geojson a.geojson --value x --noise laplace:2"),
        ("dp", "opendp", COUNTS),
        ("cluster", "distributed", "tabulate a.csv --by x --scheduler 127.0.0.1:1"),
    ],
)
def test_a_missing_extra_is_one_line_that_installs_it(
    extra, package, line, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("x\na\nb\n")
    point = {
        "type": "Feature",
        "properties": {},
        "geometry": {"type": "Point", "coordinates": [0, 0]},
    }
    Path("a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [point]}))
    monkeypatch.setitem(sys.modules, package, None)
    assert main(shlex.split(line)) == 2
    (error,) = capsys.readouterr().err.splitlines()
    command = shlex.split(error.partition("Run: ")[2])
    assert command == ["python", "-m", "pip", "install", *PROJECT["optional-dependencies"][extra]]
