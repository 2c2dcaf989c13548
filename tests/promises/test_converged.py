"""A sampled answer has converged, or comes only as the partial result of an error."""

from dataclasses import replace

import numpy as np
import pytest

import offstat
from offstat.core import chains

from .catalogue import every, kinds, run, takes

IN_MODES = ("assess_risk", "link_records", "deduplicate")
"""Their chains visit different modes, so the error between chains is what must be small."""


def has_posterior(name):
    kind = kinds(name)[0]
    return hasattr(kind, "posterior") or "posterior" in getattr(kind, "__dataclass_fields__", ())


def sampled(call):
    """The call; but an area's estimate is sampled only if it is the paper's ratio."""
    if call.name != "area_estimates":
        return call
    crops = call.tables[0].data[:20].eval("wheat = acres * (0.3 + 0.1 * sin(merged_area))")
    options = {"column": "wheat", "denominator": "acres", "records": "records", "method": "paper"}
    return replace(call, tables=(crops,), options=options | {"n": 3, "p": 0.6})


@every(has_posterior)
def test_the_draws_meet_the_thresholds(name, baseline):
    posterior = baseline.answer.posterior or run(sampled(baseline.call)).posterior
    assert set(posterior.to_datatree()["posterior"].data_vars) == set(posterior.draws)
    if name in IN_MODES:
        for draws in posterior.draws.values():
            assert len(draws) >= 4
            assert draws.mean(axis=1).std(ddof=1) / np.sqrt(len(draws)) <= max(draws.std(), 1) / 3
    else:
        found = posterior.diagnostics()
        is_row = found.index.str.contains("[", regex=False)
        assert found["ess_bulk"].min() >= 400
        assert (found["rhat"] < np.where(is_row, 1.05, 1.01)).all()


@every(lambda name: takes(name, "sampling") or has_posterior(name))
def test_at_its_cap_a_sampler_raises_an_error_with_the_partial_result(name, baseline, monkeypatch):
    monkeypatch.setattr(chains, "MOST_CHAIN_ERROR", -1)  # short chains may agree by chance
    sampling = offstat.Sampling(draws=8, chains=2, cap=1)
    with pytest.raises(offstat.ConvergenceError, match="cap") as caught:
        run(sampled(baseline.call), sampling=sampling).summary()
    partial = caught.value.partial
    assert isinstance(partial, kinds(name))
    assert np.isfinite(partial.summary()["estimate"]).all()
