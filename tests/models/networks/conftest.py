import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def garden():
    """Draws records in which season -> rain -> wet <- hose, and coin is unrelated."""

    def draw(size, seed=0):
        rng = np.random.default_rng(seed)
        season = rng.integers(3, size=size)
        rain = rng.random(size) < np.array([0.1, 0.4, 0.8])[season]
        hose = rng.random(size) < 0.3
        wet = rng.random(size) < 0.05 + 0.6 * rain + 0.3 * hose
        flags = {"rain": rain, "hose": hose, "wet": wet, "coin": rng.random(size) < 0.5}
        columns = {name: np.where(x, "yes", "no") for name, x in flags.items()}
        return pd.DataFrame({"season": np.array(["dry", "mild", "damp"])[season], **columns})

    return draw
