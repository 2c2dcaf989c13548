"""The job file, and the parts of it that `choose_release` also takes as arguments."""

import inspect
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
import numpy as np

from offstat.analyse.completion import COPIES
from offstat.core.checks import require_choice
from offstat.core.errors import InputError, unknown
from offstat.protect.microaggregation.microaggregate import microaggregate
from offstat.protect.randomising import pram
from offstat.protect.recoding import recode
from offstat.protect.suppression.suppress import suppress
from offstat.release.release import Release

Share: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1)]
Codes: TypeAlias = dict[str, list[str | float]]
Parsed = TypeVar("Parsed")

STEPS: dict[str, Callable[..., Release]] = {
    "recode": recode,
    "suppress": suppress,
    "microaggregate": microaggregate,
    "pram": pram,
}
SUPPLIED = ("data", "secret", "weight", "household", "seed", "workers", "executor")
"""Arguments of a step that come from the run, not from the job's candidate."""


class Part(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of a job file, in which a misspelt key is an error."""


class Limits(Part, frozen=True, kw_only=True):
    """The office's policy. A limit that is left out is switched off, except for k.

    `sek` and `pdu` only divide the map of utility into regions.
    """

    correct: Share | None = None
    claims: Share | None = None
    close: Share | None = None
    k: Annotated[int, msgspec.Meta(ge=0)] | Literal[False] | None = 3
    sek: float = -2.0
    pdu: float = -2.0

    @property
    def least_group(self) -> int:
        """k, which is 1 if it is waived."""
        return self.k or 1


class Candidate(Part, frozen=True, kw_only=True):
    """A protection to try: steps with their functions' own arguments."""

    name: str
    steps: list[dict[str, Any]]

    def __post_init__(self) -> None:
        for step in self.steps:
            require_choice("step", step.get("step"), STEPS)
            parameters = inspect.signature(STEPS[step["step"]]).parameters
            known = [name for name in parameters if name not in SUPPLIED]
            for name in step.keys() - {"step", *known}:
                raise unknown(f"argument of {step['step']}", name, known)
            if "column" in known and not isinstance(step.get("column"), str):
                raise InputError(f"A {step['step']} step needs the name of its column.")


class Estimand(Part, frozen=True, kw_only=True):
    """What analysts need, as `tabulate`, `mean` or `regress` takes it."""

    statistic: Literal["share", "mean", "regression"] = "share"
    by: tuple[str, ...] | str = ()
    column: str = ""
    formula: str = ""
    family: str = "gaussian"
    cuts: dict[str, list[float]] | None = None
    groups: dict[str, dict[Any, Any]] | None = None
    importance: Annotated[float, msgspec.Meta(gt=0, le=1e12)] = 1.0


class Reading(Part, frozen=True, kw_only=True):
    """The options of `read_table`."""

    encoding: str = "utf-8-sig"
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    case: Literal["fold", "keep"] | None = None
    not_answered: Codes | None = None
    not_applicable: Codes | None = None


class Job(Part, frozen=True, kw_only=True):
    """A whole job file. The fields from `keys` on go to `choose_release`."""

    data: str
    read: Reading = Reading()
    formats: tuple[str, ...] = ()
    copies: Annotated[int, msgspec.Meta(ge=0, le=100)] = COPIES
    keys: tuple[str, ...] = ()
    amounts: tuple[str, ...] = ()
    weight: str | None = None
    population: float | None = None
    design_weight: str | None = None
    strata: str | None = None
    cluster: str | None = None
    household: str | None = None
    keep: tuple[str, ...] = ()
    sensitive: tuple[str, ...] = ()
    exact: tuple[str, ...] = ()
    limits: dict[str, Any] | None = None
    candidates: tuple[dict[str, Any], ...] = msgspec.field(name="candidate", default=())
    estimands: tuple[dict[str, Any], ...] = msgspec.field(name="estimand", default=())


def read_job(path: Path) -> tuple[Job, str]:
    """Parse a job file; also return its text."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        content = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read {path.name}: {error.strerror}. Check the name.") from None
    except (ValueError, RecursionError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise InputError(f"{path.name} is not a job file in TOML: {cause}.") from None
    if isinstance(content.get("read"), dict):
        parse(content["read"], Reading, "[read]")
    return parse(content, Job, "the job"), text


def parse(content: object, kind: type[Parsed], where: str) -> Parsed:
    """Check plain values against a part of the job, and explain a fault in the job's terms."""
    fields = [field.encode_name for field in msgspec.structs.fields(kind)]  # type: ignore[arg-type]
    if not isinstance(content, Mapping):
        raise InputError(f"{where.capitalize()} must be a table with keys such as {fields[0]}.")
    for name in content:
        if name not in fields:
            error = unknown(f"key in {where} named", name, fields)
            if kind is not Job and name in Job.__struct_encode_fields__:
                error = InputError(f"{name} stands under {where}. Move it above the first [table].")
            raise error
    try:
        return msgspec.convert(_plain(content), kind)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        fault = re.sub(r" - at `\$\.(.*)`", r" for \1", str(error)).replace("`", "")
        fault = fault.replace("Object missing required field", "Add the key")
        raise InputError(f"In {where}: {fault}.") from None


def _plain(value: object) -> object:
    """NumPy's numbers and arrays, and any mapping, as the plain types of a TOML file."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value
