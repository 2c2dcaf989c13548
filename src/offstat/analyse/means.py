"""The request for a mean, as the workflow makes it."""

from offstat.analyse.domains import Domains
from offstat.analyse.statistics import Figure
from offstat.release.release import Release


class Means:
    """Stands for `Figure` with the statistic "mean"."""

    @staticmethod
    def of(release: Release, column: str, domains: Domains) -> Figure:
        """The request."""
        return Figure.of(release, "mean", column, domains)
