"""Rounding and multiplicative noise. Zeros, signs and blanks stay as they are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from offstat.core.checks import require_names, require_number, require_whole
from offstat.core.errors import InputError
from offstat.core.secrecy import Secret, SecretLike
from offstat.io.categories import Categories
from offstat.protect.holders import Holders, identities
from offstat.protect.range_means import Held, with_means
from offstat.protect.recoding import recoded
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.release.steps import Noise, Rounding, Step
from offstat.release.steps.masking import LEAST_SD, MOST_SD

NOISY_DIGITS, MOST_DIGITS = 6, 12


def round_amounts(
    data: DataLike,
    *,
    columns: Sequence[str],
    base: float | None = None,
    digits: int | None = None,
    household: str | None = None,
    weight: str | None = None,
) -> Release:
    """Round amounts to a base or to significant digits. No amount becomes zero.

    Parameters
    ----------
    data
        The records, or a release to protect further.
    columns
        The amounts. Their zeros, signs and blanks stay as they are.
    base
        Round to the nearest multiple of this, other than zero.
    digits
        In place of `base`: round to this many significant digits.
    household
        For amounts that a household's members share: the least numbers of holders count households.
    weight
        The survey weight, which the release then carries.
    """
    release, names = _opened(data, columns, [household], weight, after=(Noise,))
    if (base is None) == (digits is None):
        raise InputError("Give either base or digits.")
    if base is not None and require_number("base", base) <= 0:
        raise InputError(f"base must be above 0, not {base!r}.")
    if digits is not None:
        digits = require_whole(
            "digits", require_number("digits", digits, least=1, most=MOST_DIGITS)
        )
    for name in names:
        step = Rounding(column=name, base=base and float(base), digits=digits, household=household)
        step = with_means(step, Held.of(release, name, household))
        release = recoded(_remembering(release, name), step, step.apply(release.table))
    return release


def add_noise(
    data: DataLike,
    *,
    columns: Sequence[str],
    sd: float = 0.1,
    household: str | None = None,
    id: str | None = None,
    weight: str | None = None,
    secret: SecretLike | None = None,
) -> Release:
    """Multiply amounts by random factors of mean 1, so that none can be matched exactly.

    Parameters
    ----------
    data
        The records, or a release to protect further.
    columns
        The amounts, each with its own factors. Their zeros, signs and blanks stay as they are.
    sd
        The factors' standard deviation, from 0.01 to 0.5. They are lognormal.
    household
        For amounts that a household's members share: they then share a factor too.
    id
        A column that identifies the record. With the same secret, an unchanged amount then gets the
        same factor in a corrected edition, and a changed one a fresh factor.
    weight
        The survey weight, which the release then carries.
    secret
        At least 128 bits, to repeat the draws. By default it is fresh, and it is never stored.
    """
    release, names = _opened(data, columns, [household, id], weight, after=())
    sd, key = require_number("sd", sd, least=LEAST_SD, most=MOST_SD), Secret.of(secret)
    Holders.of(release.table, household, names)
    ids = identities(release.table, household, id)
    for name in names:
        step, before = (
            Noise(column=name, sd=sd, household=household),
            release.table.quantities(name),
        )
        true = before.as_numbers()
        # One draw at two strengths would give the amount away, so the strength is in the purpose.
        normal = special.ndtri(key.record_uniforms(f"noise {sd!r} {name}", ids, true))
        noisy = true * np.exp(np.sqrt(step.log_variance) * normal - step.log_variance / 2)
        places = NOISY_DIGITS - 1 - np.floor(np.log10(np.where(noisy == 0, 1, np.abs(noisy))))
        up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
        after = Categories.of(pd.Series(np.round(noisy * up / down) * down / up), before.reasons())
        table = release.table.with_column(name, after, relabel=True)
        release = _remembering(release, name).then(step, table)
    return release


def _opened(
    data: DataLike,
    columns: Sequence[str],
    others: Sequence[str | None],
    weight: str | None,
    after: tuple[type[Step], ...],
) -> tuple[Release, list[str]]:
    names = require_names("columns", columns)
    release = as_input(data, columns=[*names, *others, weight], allows=[Step])
    release = release.with_design(weight=weight)
    if clash := set(names) & {*others, *release.design.names}:
        raise InputError(
            f"Column {clash.pop()!r} is an identifier or part of the design, not an amount."
        )
    for step in release.mechanism:
        if (changed := set(names) & set(step.changes)) and not isinstance(step, after):
            raise InputError(
                f"Column {changed.pop()!r} went through {step.kind} already, and no analysis could "
                "undo both. Add noise first, then round, then code the tails."
            )
    return release, names


def _remembering(release: Release, name: str) -> Release:
    return replace(release, amounts={name: release.table.amounts(name), **release.amounts})
