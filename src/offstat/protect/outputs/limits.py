"""The office's policy on outputs, and the verdicts that follow from it."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from offstat.core.checks import require_choice, require_number, require_whole
from offstat.core.errors import InputError
from offstat.io.files import PathLike

Verdict: TypeAlias = Literal["pass", "review", "refuse"]
LimitsLike: TypeAlias = Mapping[str, float] | PathLike

CHANCE = 0.01
"""How often each test of single records may flag a request whose outputs are unrelated."""


class Limits(NamedTuple):
    """The limits that the manual describes."""

    review_r2: float = 0.5
    refuse_r2: float = 0.9
    review_leverage: float = 1 / 3
    refuse_leverage: float = 0.5
    within: float = 0.1
    freedom: int = 10
    clip: int = 10

    @classmethod
    def of(cls, given: LimitsLike | None) -> Self:
        """The defaults, changed by a mapping or a TOML file."""
        values = _read(Path(given)) if isinstance(given, str | os.PathLike) else given or {}
        if not isinstance(values, Mapping):
            raise InputError("limits must be a mapping from names to numbers, or a TOML file.")
        for name, value in values.items():
            require_choice("limit", name, cls._fields)
            if name in ("freedom", "clip"):
                require_whole(name, value)
            else:
                require_number(name, value, least=0.001, most=1)
        chosen: dict[str, Any] = {**cls._field_defaults, **values}
        for review, refuse in (("review_r2", "refuse_r2"), ("review_leverage", "refuse_leverage")):
            if chosen[review] > chosen[refuse]:
                if review in values:
                    raise InputError(f"{review} must not exceed {refuse}. Change one of them.")
                chosen[review] = chosen[refuse]
        return cls(**chosen | {name: int(chosen[name]) for name in ("freedom", "clip")})

    def of_r2(self, r2: float) -> Verdict:
        """The verdict on a column that can be rebuilt this well."""
        r2 = round(r2, 9)
        return "refuse" if r2 >= self.refuse_r2 else "review" if r2 >= self.review_r2 else "pass"

    def of_leverage(self, leverage: float) -> Verdict:
        """The verdict on a record. One of a group of three has 1/3, and passes by default."""
        leverage -= 1e-9
        if leverage > self.refuse_leverage:
            return "refuse"
        return "review" if leverage > self.review_leverage else "pass"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The gravest of the verdicts."""
    given = set(verdicts)
    return "refuse" if "refuse" in given else "review" if "review" in given else "pass"


def _read(path: Path) -> object:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the limits in {path.name}: {error.strerror}.") from None
    except (UnicodeError, tomllib.TOMLDecodeError):
        raise InputError(f"{path.name} must be TOML, with lines like refuse_r2 = 0.9.") from None
    return content["limits"] if content.keys() == {"limits"} else content
