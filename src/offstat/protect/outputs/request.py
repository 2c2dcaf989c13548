"""A request once its outputs are matched to the records."""

from collections.abc import Sequence
from typing import NamedTuple

from offstat.core.arrays import Flags, Floats
from offstat.protect.outputs.columns import Column
from offstat.protect.outputs.limits import Limits

LEAST_PART = 100
"""Fewer records than this, picked out by an output's values, give no trustworthy R²."""


class Model(NamedTuple):
    """What a fitted model adds to its output: each record's leverage, and any known outcome."""

    output: Column
    leverage: Floats
    outcome: Floats | None


class Part(NamedTuple):
    """Records to check by themselves. One that is `required` must have enough of them.

    The `name` may quote the data, and is for the checker alone.
    """

    name: str
    rows: Flags
    required: bool


class Request(NamedTuple):
    """Every column has one value for each record of the data. The first part is the whole."""

    confidential: Sequence[Column]
    known: Sequence[Column]
    outputs: Sequence[Column]
    received: Sequence[Column]
    models: Sequence[Model]
    parts: Sequence[Part]
    limits: Limits
