"""The uses of masked and derived amounts that no correction exists for."""

from collections.abc import Collection

from offstat.core.errors import InputError
from offstat.release.known import changed_by
from offstat.release.release import Release
from offstat.release.steps import Derived, Noise, StratumTails


def require_separable(
    release: Release, levels: Collection[str], numbers: Collection[str], summed: Collection[str]
) -> None:
    """A masked amount has no levels; and only sums are blind to errors that two columns share."""
    changed = changed_by(release.mechanism) - set(summed)
    for step in release.mechanism:
        if isinstance(step, Noise | StratumTails | Derived) and set(step.changes) & set(levels):
            raise InputError(f"Column {step.column!r} is masked, and has no levels. {step.remedy}")
        if not isinstance(step, Derived) or set(step.changes).isdisjoint(numbers):
            continue
        if shared := changed & set(step.sources) & set(numbers):
            raise InputError(
                f"Column {step.column!r} is derived from {shared.pop()!r} and shares its "
                "protection, so no correction exists for the two together. Use one of them."
            )
