"""The second look at records drawn from a network. See `verify`."""

from collections.abc import Iterator, Sequence

from offstat.core.errors import UnsafeError
from offstat.release.steps import NetworkSynthesis, Step
from offstat.release.verify_design import Columns


def synthesis_faults(
    step: NetworkSynthesis, later: Sequence[Step], columns: Columns
) -> Iterator[str]:
    """The file must hold only the network's levels, and no more records than the step allows."""
    for name, levels in step.levels.items():
        if step.most_records is not None and len(columns[name]) > step.most_records:
            raise UnsafeError(
                "Nothing was written: more synthetic records than real ones would show the "
                f"network's exact tables. Draw at most {step.most_records:,}, or give epsilon."
            )
        written = {value.removeprefix("'") for value in set(columns[name])}
        is_last = not any(name in other.changes for other in later)
        if is_last and not written <= {level.removeprefix("'") for level in levels}:
            yield f"{name} has a value that its network cannot give"
