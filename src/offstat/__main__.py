"""`python -m offstat` runs the command line."""

from offstat.cli.main import run

run()
