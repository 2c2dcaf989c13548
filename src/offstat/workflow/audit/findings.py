"""What an audit finds."""

from typing import NamedTuple

from offstat.core.arrays import Ints
from offstat.core.errors import counted
from offstat.protect.outputs.limits import Verdict


class Finding(NamedTuple):
    """One way in which the file fails. `source` is what gives `column` away."""

    check: str
    column: str
    source: str
    records: int
    verdict: Verdict
    text: str


class Restoration(NamedTuple):
    """Protected values of `column` that `source` gives back. `rows` are the blanks to put back."""

    column: str
    source: str
    values: int
    rows: Ints | None = None

    def finding(self, verdict: Verdict) -> Finding:
        """As a finding."""
        kind = "protected value" if self.rows is None else "blank"
        text = f"{counted(self.values, kind)} of {self.column} can be restored from {self.source}."
        return Finding("restored", self.column, self.source, self.values, verdict, text)
