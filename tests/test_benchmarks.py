import subprocess
import sys
from pathlib import Path

from offstat._catalogue import COMMANDS
from offstat.workflow.examples import NAMES


def test_every_function_has_a_row(tmp_path):
    runner = Path(__file__).parents[1] / "benchmarks" / "run.py"
    words = [sys.executable, runner, tmp_path, "--list", "--only", "functions:"]
    assert set(subprocess.check_output(words, text=True).split()) >= {*COMMANDS, *NAMES}
