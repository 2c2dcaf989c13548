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
from offstat.analyse.statistics import Statistic
from offstat.core.checks import require_choice, require_names
from offstat.core.errors import InputError, unknown
from offstat.protect.households import drop_households, swap_households
from offstat.protect.masking import add_noise, round_amounts
from offstat.protect.microaggregation.microaggregate import microaggregate
from offstat.protect.randomising import pram
from offstat.protect.recoding import recode
from offstat.protect.suppression.suppress import suppress
from offstat.protect.synthesis.synthesize import synthesize
from offstat.release.release import Release

Share: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1)]
Positive: TypeAlias = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
Codes: TypeAlias = dict[str, list[str | float]]
Parsed = TypeVar("Parsed")

STEPS: dict[str, Callable[..., Release]] = {
    "recode": recode,
    "suppress": suppress,
    "synthesize": synthesize,
    "microaggregate": microaggregate,
    "pram": pram,
    "add_noise": add_noise,
    "round_amounts": round_amounts,
    "drop_households": drop_households,
    "swap_households": swap_households,
}
SUPPLIED = (
    "data",
    "secret",
    "weight",
    "household",
    "publish_households",
    "id",
    "given",
    "applies",
    "edits",
    "seed",
    "workers",
    "executor",
)
"""Arguments of a step that come from the run, not from the job's candidate."""


class JobPart(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of a job file, in which a misspelt key is an error."""


class Subgroup(JobPart, frozen=True, kw_only=True):
    """Records of which no more than a share may be blank: in any column, or by column."""

    name: str
    where: str
    blanks: Share | dict[str, Share]


class Limits(JobPart, frozen=True, kw_only=True):
    """The office's policy. A limit that is left out is switched off, except for k and dropped.

    `sek` and `pdu` only divide the map of utility into regions.
    """

    correct: Share | None = None
    claims: Share | None = None
    close: Share | None = None
    k: Annotated[int, msgspec.Meta(ge=0)] | Literal[False] | None = 3
    record_risk: Share | None = None
    household_risk: Share | None = None
    diversity: Annotated[int, msgspec.Meta(ge=1)] | None = None
    area_population: dict[str, Positive] = {}
    blanks: Share | dict[str, Share] | None = None
    subgroups: tuple[Subgroup, ...] = msgspec.field(name="subgroup", default=())
    dropped: Share = 0.05
    redrawn: Share | None = None
    sek: float = -2.0
    pdu: float = -2.0

    @property
    def least_group(self) -> int:
        """k, which is 1 if it is waived."""
        return self.k or 1


class Scenario(JobPart, frozen=True, kw_only=True):
    """Another intruder. Its `limits` replace the job's limits on risk of the same names."""

    name: Annotated[str, msgspec.Meta(min_length=1)]
    keys: tuple[str, ...] = ()
    amounts: tuple[str, ...] = ()
    limits: dict[str, Any] = {}


class Candidate(JobPart, frozen=True, kw_only=True):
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
            if "larger_than" in known and "larger_than" not in step:
                raise InputError(f"A {step['step']} step needs larger_than.")
            if any(
                not isinstance(step.get(name, ""), str)
                for name in ("by", "strata")
                if "column" in known
            ):
                raise InputError(f"In a {step['step']} step, by and strata each name one column.")


class Estimand(JobPart, frozen=True, kw_only=True):
    """What analysts need, as `tabulate`, `regress`, `mean`, `gini` or the like takes it.

    `tolerance` is in standard errors of the official estimate.
    """

    statistic: Literal["share", "regression"] | Statistic = "share"
    by: tuple[str, ...] | str = ()
    column: str = ""
    denominator: str | None = None
    probability: float | list[float] = 0.5
    fraction: float = 0.6
    threshold: float | None = None
    formula: str = ""
    family: str = "gaussian"
    cuts: dict[str, list[float]] | None = None
    groups: dict[str, dict[Any, Any]] | None = None
    importance: Positive = 1.0
    tolerance: Positive | None = None


class Reading(JobPart, frozen=True, kw_only=True):
    """The options of `read_table`."""

    encoding: str = "utf-8-sig"
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    case: Literal["fold", "keep"] | None = None
    not_answered: Codes | None = None
    not_applicable: Codes | None = None
    as_text: tuple[str, ...] = ()


class Columns(JobPart, frozen=True, kw_only=True):
    """The parts of a job that say what its columns are. See `choose_release`."""

    keys: tuple[str, ...] = ()
    amounts: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    sensitive: tuple[str, ...] = ()
    exact: tuple[str, ...] = ()
    weight: str | None = None
    population: float | None = None
    design_weight: str | None = None
    strata: str | None = None
    cluster: str | None = None
    pseudo_design: bool = False
    replicates: Annotated[int, msgspec.Meta(ge=0)] = 0
    calibrate: dict[str, Any] = {}
    household: str | None = None
    household_columns: tuple[str, ...] = ()
    publish_households: bool = False
    id: str | None = None
    pointers: tuple[str, ...] = ()
    applies: dict[str, str] = {}
    edits: tuple[str, ...] = ()
    derived: dict[str, str] = {}

    def __post_init__(self) -> None:
        for name in ("keys", "amounts", "keep", "sensitive", "exact", "pointers"):
            require_names(name, getattr(self, name), least=0)

    @property
    def has_stand_in(self) -> bool:
        """Whether the design is published through stand-ins for its strata and clusters."""
        is_needed = self.publish_households and (
            self.strata or self.cluster not in (None, self.household)
        )
        return bool(self.pseudo_design or self.replicates or is_needed)

    @property
    def numbers(self) -> tuple[str | None, ...]:
        """The columns that are published only as new numbers."""
        return (self.household, self.id, *self.pointers) if self.publish_households else ()


class Job(Columns, frozen=True, kw_only=True):
    """A whole job file."""

    data: str
    household_data: str | None = None
    register: str | None = None
    read: Reading = Reading()
    formats: tuple[str, ...] = ()
    copies: Annotated[int, msgspec.Meta(ge=0, le=100)] = COPIES
    limits: dict[str, Any] | None = None
    scenarios: tuple[dict[str, Any], ...] = msgspec.field(name="scenario", default=())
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
    for table in ("applies", "derived", "calibrate"):
        for name in set(content.get(table, ()) if isinstance(content.get(table), dict) else ()):
            if name in ("edits", "keys", "amounts", "keep", "publish_households"):
                raise InputError(f"{name} stands under [{table}]. Move it above the first [table].")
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
