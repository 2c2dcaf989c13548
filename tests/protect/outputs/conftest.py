import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def firms():
    """Skewed whole amounts that share a size, on an index that is not the row number."""
    rng = np.random.default_rng(0)
    size = rng.normal(size=600)
    amounts = {
        name: np.round(np.exp(9 + share * size + 0.6 * rng.normal(size=600)))
        for name, share in {"sales": 0.7, "wages": 0.6, "assets": 0.3, "debt": 0.0}.items()
    }
    frame = pd.DataFrame(amounts, 1000 + 3 * np.arange(600))
    return frame.assign(region=rng.choice(list("abcde"), 600), firm=[f"F{i}" for i in range(600)])


@pytest.fixture
def components(firms):
    """Two principal components of the logarithms."""
    logs = np.log(firms[["sales", "wages", "assets", "debt"]])
    left = np.linalg.svd(logs - logs.mean(), full_matrices=False)[0]
    return pd.DataFrame(left[:, :2] * np.sqrt(600), firms.index, ["pc1", "pc2"])
