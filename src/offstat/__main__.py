"""`python -m offstat` runs the command line."""

import sys

from offstat.cli.main import main

sys.exit(main())
