"""Progress goes to a logger; the command line shows it on a terminal."""

import logging

LOGGER = logging.getLogger("offstat.progress")


def announce(activity: str) -> None:
    """Say what the run is starting on. The text must hold nothing confidential."""
    LOGGER.info(activity)
