"""One realistic call of every public function, on generated data of any size.

The warm-up, the benchmarks and the tests that hold for every function all run these calls.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from offstat._catalogue import COMMANDS
from offstat.core.errors import quietly, unknown
from offstat.workflow.examples import combining, estimates, jobs, models, places, protection, series
from offstat.workflow.examples.base import Example, Setting

__all__ = ["EXTRAS", "NAMES", "Example", "example"]

_FILES = ("read_table", "write_table", "read_shapes", "write_shapes")
NAMES = tuple(name for name in (*COMMANDS, *_FILES) if name != "warm_up")
"""Every public function but the warm-up, which runs these examples itself."""
EXTRAS = {
    "noisy_counts": "dp",
    "change_support": "geo",
    "read_shapes": "geo",
    "write_shapes": "geo",
}
"""By name, the extra that an example needs."""

_FAMILIES = (jobs, protection, estimates, places, models, combining, series)


def example(name: str, *, folder: Path, scale: int = 1, seed: int = 0) -> Example:
    """A call of `offstat.NAME`, whose files lie in `folder`.

    At scale 1 the input is about as small as the method allows. `scale` multiplies its records,
    areas or series, and `seed` decides the data.
    """
    if name not in NAMES:
        raise unknown("example", name, NAMES)
    family = next(family for family in _FAMILIES if hasattr(family, name))
    build: Callable[[Setting], Example] = getattr(family, name)
    folder.mkdir(parents=True, exist_ok=True)
    with quietly():
        return replace(build(Setting(folder, scale, seed)), name=name)
