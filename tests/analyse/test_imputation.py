import itertools

import numpy as np
import pytest
from scipy import special

import offstat
from offstat.analyse import imputation
from offstat.analyse.columns import Column
from offstat.core import diagnostics


def test_swaps_match_exact_enumeration():
    """Four blanks in two classes share three levels, and one cell is barred. A number
    with these residuals, before the levels' effects, favours some deals."""
    member, prior = np.array([0, 0, 1, 1], np.int32), np.array([0.5, 1.0, 0.2])
    others = np.array([[3, 0], [1, 2], [0, 1]], np.int32)
    marks, rest = np.array([1, 2, 4]), np.array([8, 16, 32, 64])

    numbers, effects = np.array([[1.0], [0], [-1], [0.5]]), np.array([[0.0], [1], [-0.5]])

    def counts_of(level):
        counts = others.copy()
        np.add.at(counts, (level, member), 1)
        return counts

    deals = [deal for deal in set(itertools.permutations([0, 0, 1, 2])) if deal[0] != 1]
    chance = special.softmax(
        [
            special.gammaln(counts_of(list(d)) + prior[:, None]).sum()
            - np.square(numbers - effects[list(d)]).sum() / 2
            for d in deals
        ]
    )

    level, rng = np.array([1, 0, 0, 2], np.int32), np.random.default_rng(1)
    place, left, seen = rest ^ marks[level], np.full(128, 2, np.int32), []
    left[8 ^ 2] = 0
    left[place] -= 1
    model = (member, counts_of(level), prior, numbers - effects[level], effects)
    unbarred = (np.zeros(4, np.int64), np.zeros((1, prior.size), bool), 0)
    for _ in range(20_000):
        imputation._swap(level, place, marks, left, *unbarred, *model, rng)
        seen.append([tuple(level) == deal for deal in deals])
    seen = np.array(seen[20:], float)[None]
    assert seen.sum(axis=2).min() == 1
    assert (
        np.abs(seen.mean(axis=1) - chance)
        < 4 * seen.std(axis=1) / np.sqrt(diagnostics.ess_bulk(seen))
    ).all()


@pytest.mark.parametrize("learnt", [imputation.LEAST_LEARNT, 1], ids=["whole", "sampled"])
def test_copies_keep_the_counts_and_avoid_complete_cells(sample, keys, learnt, monkeypatch):
    monkeypatch.setattr(imputation, "LEAST_LEARNT", learnt)
    monkeypatch.setattr(imputation, "EACH_LEVEL", 1)
    monkeypatch.setattr(imputation, "EACH_BLANK", 1)
    release = offstat.suppress(offstat.recode(sample, column="age", width=10, top=80), keys=keys)
    columns = [Column.of(release, key) for key in keys]
    imputer = imputation.Imputer.of(release, columns, np.ones(len(sample)), learns=True)
    (copy,) = imputer.copies(1, np.random.default_rng(1))
    assert (
        np.bincount(copy["age"]).tolist()
        == np.bincount(np.minimum(sample["age"] // 10, 8)).tolist()
    )
    rows = list(zip(*(copy[key] for key in keys), strict=True))
    whole = release.data[keys].notna().all(axis=1).to_numpy()
    barred = set(itertools.compress(rows, whole))
    assert np.mean([row in barred for row in itertools.compress(rows, ~whole)]) < 0.02
