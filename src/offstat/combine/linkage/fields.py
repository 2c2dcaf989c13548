"""The fields of one or two files, stacked and encoded for the kernels."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from offstat.combine.linkage.dates import standard_dates
from offstat.combine.linkage.kinds import KINDS, Column, Kind, infer_kinds, require_dates_alike
from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.cells import side_by_side
from offstat.core.errors import InputError, listing
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint
from offstat.io.table import Table

UNSEEN_RECORDS = 100
"""Added to the records that a value's share is taken from: a tiny file's values are not common."""

_MOST_REPEATS, _REPEATING = 3, 0.95
_ENOUGH = 30
"""So many values are no accident, if two files share none or two numbers go together."""
_BREAK = "\x00"
_PLAIN_LETTERS = dict(zip("øłđðħıæœ", ("o", "l", "d", "d", "h", "i", "ae", "oe"), strict=True))
"""Strokes and ligatures, which Unicode does not take apart as it does accents."""
# Accents, spaces and punctuation. The marks of scripts that write vowels with them are kept.
_IGNORED = re.compile(r"[\x01-/:-@\[-`{-\xbf\u02bc\u0300-\u036f\u2000-\u206f\u3000-\u3003]+")


class Values(NamedTuple):
    """Every field's distinct values, numbered in one series.

    Value v is spelt `letters[starts[v] : starts[v + 1]]`, and `letter_sets[v]` has a bit for each
    letter in it. `share` is the chance that another record has it. `rank` is for numbers: the
    share of the records that are lower.
    """

    letters: Codes
    starts: Ints
    letter_sets: Ints
    share: Floats
    rank: Floats
    alphabet: int


@dataclass(frozen=True, eq=False, repr=False)
class Fields:
    """The records of the first file, then those of any second, as numbers of `values` or -1."""

    names: tuple[str, ...]
    kinds: tuple[Kind, ...]
    codes: Codes
    values: Values
    sizes: tuple[int, ...]
    swaps: Codes
    """For each record, a number for its names in either order, or -1."""
    unused: tuple[str, ...]
    """Fields that are blank throughout a file."""

    @property
    def kind_numbers(self) -> Ints:
        """Each field's place in `KINDS`."""
        return np.array([KINDS.index(kind) for kind in self.kinds])

    @property
    def swappable(self) -> list[int]:
        """The two names that `swaps` is made from, or none."""
        return _swappable(self.kinds, self.codes)

    def coincidences(self, *, numbers: bool = True) -> Floats:
        """For each record, about the chance that a stranger equals it on every field."""
        codes = self.codes[:, [numbers or kind != "number" for kind in self.kinds]]
        chance = np.append(self.values.share, 1)[codes].prod(axis=1)
        return np.asarray(np.minimum(chance * (len(codes) - 1), 1))

    def are_vague(self, *, numbers: bool = True) -> bool:
        """Whether the fields, with or without the `numbers`, fail to single most people out."""
        return len(self.codes) > 100 and bool(np.median(self.coincidences(numbers=numbers)) > 0.5)

    def files(self) -> list[Codes]:
        """The codes of each file."""
        return np.split(self.codes, self.sizes[:-1])


def encode(tables: Sequence[Table], names: Sequence[str], given: Mapping[str, Kind]) -> Fields:
    """Encode the fields `names`, inferring the kinds that are not `given`."""
    columns = {name: [Column.of(table, name) for table in tables] for name in names}
    columns = {name: files for name, files in columns.items() if all(f.texts for f in files)}
    if not columns:
        raise InputError(
            f"Every field ({listing(names)}) is blank throughout a file. Name fields with values."
        )
    kinds = infer_kinds(columns, given)
    for name, kind in kinds.items():
        if kind == "date" or name not in given:
            require_dates_alike(name, columns[name])
    codes, texts, shares, ranks = [], [], [], []
    first = 0
    for name, kind in kinds.items():
        checkpoint()
        if kind == "number":
            amounts = np.concatenate([table.amounts(name) for table in tables])
            code, numbers = pd.factorize(amounts, sort=True)
            distinct = [""] * len(numbers)
        else:
            code, distinct = _pooled(columns[name], kind)
        if kind == "category" and len(tables) == 2:
            _require_shared(name, *np.split(code, [len(tables[0])]))
        counts = np.bincount(code + 1, minlength=len(distinct) + 1)[1:]
        others = counts.sum() - 1 + (1 if kind == "category" else UNSEEN_RECORDS)
        shares.append(np.maximum(counts - 1, 1) / max(others, 1))
        ranks.append((np.cumsum(counts) - counts / 2) / max(counts.sum(), 1))
        codes.append(np.where(code < 0, -1, code + first))
        texts += distinct
        first += len(distinct)
    stacked = side_by_side(codes)
    letters, starts = _spelt(texts)
    return Fields(
        names=tuple(kinds),
        kinds=tuple(kinds.values()),
        codes=stacked,
        values=Values(
            letters,
            starts,
            _letter_sets(letters, starts),
            np.concatenate(shares),
            np.concatenate(ranks),
            int(letters.max(initial=0)) + 1,
        ),
        sizes=tuple(len(table) for table in tables),
        swaps=_swaps(stacked[:, _swappable(tuple(kinds.values()), stacked)], texts),
        unused=tuple(name for name in names if name not in kinds),
    )


def require_numbers_apart(fields: Fields) -> None:
    """Refuse many numbers that nearly repeat each other: one coincidence would count many times.

    Common values, as zero often is, are left out of the rank correlations.
    """
    chosen = [field for field, kind in enumerate(fields.kinds) if kind == "number"]
    if len(chosen) <= _MOST_REPEATS:
        return
    codes = fields.codes[:: len(fields.codes) // 5000 + 1, chosen]
    ranks = np.where((codes < 0) | (fields.values.share[codes] > 0.04), np.nan, codes)
    close = pd.DataFrame(ranks).rank().corr(min_periods=_ENOUGH).abs().to_numpy() > _REPEATING
    worst = close[close.sum(axis=1).argmax()]
    if worst.sum() > _MOST_REPEATS:
        raise InputError(
            f"The numbers {listing([fields.names[f] for f in np.array(chosen)[worst]])} nearly "
            f"repeat each other, so strangers would seem alike. Keep {_MOST_REPEATS} at most."
        )


def _require_shared(name: str, first: Ints, second: Ints) -> None:
    first, second = first[first >= 0], second[second >= 0]
    if min(first.size, second.size) >= _ENOUGH and not np.isin(first, second).any():
        raise InputError(
            f"Column {name!r} has no category that is in both files. Code it alike in both, or "
            "leave it out."
        )


def _pooled(files: Sequence[Column], kind: Kind) -> tuple[Ints, list[str]]:
    """Codes for the values of all files, in which spellings that mean the same are merged."""
    texts: list[str] = []
    codes = []
    for file in files:
        codes.append(np.where(file.codes < 0, -1, file.codes + len(texts)))
        texts += file.texts
    if kind == "date":
        texts = standard_dates([(file.texts, file.counts) for file in files])
    if kind != "date" and any(file.is_numeric for file in files):  # so its leading zeros are lost
        texts = [text.lstrip("0") or "0" if text.isdigit() else text for text in texts]
    plain = [
        text for i in range(0, len(texts), 2**16) for text in _plain(texts[i : i + 2**16], kind)
    ]
    merged, distinct = pd.factorize(np.array([text or None for text in plain], object))
    return np.append(merged, -1)[np.concatenate(codes)], distinct.tolist()


def _plain(texts: Sequence[str], kind: Kind) -> list[str]:
    """Without letter case; and, except in a category, without accents, spaces or punctuation."""
    whole = _BREAK.join(texts)
    if whole.count(_BREAK) >= len(texts):
        whole = _BREAK.join(text.replace(_BREAK, "") for text in texts)
    whole = unicodedata.normalize("NFKD", whole).casefold()
    if kind != "category":
        whole = _IGNORED.sub("", whole)
        for letter, plain in _PLAIN_LETTERS.items():
            whole = whole.replace(letter, plain)
    return whole.split(_BREAK)


def _spelt(texts: Sequence[str]) -> tuple[Codes, Ints]:
    points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.int32)
    used = np.zeros(points.max(initial=0) + 1, np.bool_)
    used[points] = True
    letters = (np.cumsum(used, dtype=np.int32) - 1)[points]
    starts = np.append(0, np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts))))
    return letters, starts


@kernel
def _letter_sets(letters: Codes, starts: Ints) -> Ints:
    sets = np.zeros(starts.size - 1, np.int64)
    for value in range(sets.size):
        for place in range(starts[value], starts[value + 1]):
            sets[value] |= 1 << (letters[place] % 62)
    return sets


def _swappable(kinds: Sequence[Kind], codes: Codes) -> list[int]:
    names = [field for field, kind in enumerate(kinds) if kind == "name"]
    if len(names) > 2:
        names.sort(key=lambda field: int((codes[:, field] < 0).sum()))
    return names[:2] if len(names) > 1 else []


def _swaps(names: Codes, texts: Sequence[str]) -> Codes:
    if not names.size or not texts:
        return np.full(len(names), -1, np.int32)
    word = np.append(pd.factorize(np.array(texts[: names.max() + 1], object))[0], -1)[names]
    low, high = word.min(axis=1), word.max(axis=1)
    return np.where(low < 0, -1, pd.factorize(low * len(texts) + high)[0]).astype(np.int32)
