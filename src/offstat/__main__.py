"""`python -m offstat` runs the command line."""

from offstat.cli.program import run

run()
