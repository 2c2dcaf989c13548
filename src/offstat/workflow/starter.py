"""`init`: a first job file, from what a data file's columns look like."""

import json
import os
import re
from pathlib import Path

from offstat.core.errors import InputError
from offstat.io.dates import Order
from offstat.io.files import ENCODING, PathLike, read_table
from offstat.io.folders import new_file
from offstat.io.numerals import Mark
from offstat.io.table import Table
from offstat.io.writing import format_of
from offstat.release.screening import identifying

_KEY_WORDS = (
    "age|sex|gender|female|region|state|district|marital|race|ethnic|educ|occup|birth|citizen"
)
_LIKELY_KEY = re.compile(rf"(?<![a-z])({_KEY_WORDS})", re.IGNORECASE)
_LIKELY_WEIGHT = re.compile(r"weight|wgt|^(w|wt|pw)$", re.IGNORECASE)

_TEMPLATE = """\
# A job for `offstat publish`. The guesses here come from the columns' names: check each one.
data = {data}  # relative to this file

# What an intruder may know about a person.
keys = {keys}

# Numbers to protect by microaggregation and publish, such as incomes.
amounts = []

# Give the survey weight, or the size of the population (for a census, the number of rows).
{weight}
# population = 5_000_000

# Published as they are, and assumed unknown to an intruder. A column named nowhere is left out.
keep = []
# sensitive = []     # kept, and the report gives their diversity
# exact = []         # kept although they look like identifiers, free text or exact amounts
# strata = ""        # published, as a key that is never blanked
# household = ""     # k then counts households
# publish_households = true   # under new numbers; the limits then apply to their rosters
# id = ""            # the person's number, which a corrected edition needs

# The release is always written as CSV. Add any of "xlsx", "sav", "dta" and "parquet".
formats = {formats}

# The file's columns:
{columns}
{reading}
# When a column has a value, and columns to work out again after protection.
# [applies]
# occupation = "age >= 16"
# [derived]
# household_income = "sum(income) + housing_benefit"

# The office's policy, which offstat never assumes. These figures are examples, not a standard.
[limits]
# correct = 0.01     # expected right matches, as a share of the records
# claims = 0.001     # matches that an intruder would believe, as a share of the records
# close = 0.5        # the share of the amounts that are published to within 10%
# k = 3              # every published row of keys occurs this often; 3 unless changed
# redrawn = 0.3      # allow synthetic keys in place of blanks, in up to this share of the records

# Without candidates, offstat tries a ladder of recodings and values of k.
# [[candidate]]
# name = "five-year ages"
# steps = [{{ step = "recode", column = "age", width = 5 }}, {{ step = "suppress", k = 3 }}]

# The tables that analysts need. Without any, the keys' two-way tables.
# [[estimand]]
# statistic = "share"
# by = ["sex", "region"]
"""


def init(
    data: PathLike,
    *,
    out: PathLike = "job.toml",
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: Mark | None = None,
    dates: Order | None = None,
    force: bool = False,
) -> Path:
    """Write a commented job file for a data file, and return its path.

    Parameters
    ----------
    data
        The confidential file. The job names its columns, and quotes none of their values.
    out
        The job file to write.
    encoding, sheet, decimal, dates
        How to read the file, if it needs saying. They are written into the job.
    force
        Replace an existing job file.
    """
    if Path(out).suffix != ".toml":
        raise InputError("A job file's name must end in .toml.")
    table = read_table(
        data, encoding=encoding or ENCODING, sheet=sheet, decimal=decimal, dates=dates
    )
    names, target = list(table.frame.columns), Path(out)
    faults = {name: identifying(table.categories(name)) for name in names}
    weight = next((name for name in names if _is_weight(table, name)), None)
    options = {"encoding": encoding, "sheet": sheet, "decimal": decimal, "dates": dates}
    reading = "".join(f"{name} = {_quoted(x)}\n" for name, x in options.items() if x)
    text = _TEMPLATE.format(
        data=_quoted(
            Path(os.path.relpath(Path(data).resolve(), target.resolve().parent)).as_posix()
        ),
        keys=_quoted([name for name in names if _LIKELY_KEY.search(name) and not faults[name]]),
        formats=_quoted([kind for kind in [format_of(data)] if kind not in (None, "csv")]),
        weight=f"weight = {_quoted(weight)}" if weight else '# weight = ""',
        columns="\n".join(
            f"#   {_quoted(name)}: {fault or f'{table.categories(name).size} levels'}"
            + f", {_quoted(table.variable(name).label)}" * bool(table.variable(name).label)
            for name, fault in faults.items()
        ),
        reading=f"\n[read]\n{reading}" if reading else "",
    )
    with new_file(target, force=force, inputs=table.origins, private=False) as draft:
        draft.write_text(text, encoding="utf-8")
    return target


def _is_weight(table: Table, name: str) -> bool:
    try:
        return bool(_LIKELY_WEIGHT.search(name)) and table.positives(name).mean() > 1
    except InputError:
        return False


def _quoted(value: object) -> str:
    """Text, or a list of texts, as TOML: JSON's escapes are TOML's too, but for one character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
