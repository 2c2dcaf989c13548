import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def lattice():
    """The pairs of a map of 4 by 4 areas, numbered from 0."""
    cells = np.arange(16).reshape(4, 4)
    first, second = np.append(cells[:-1], cells[:, :-1]), np.append(cells[1:], cells[:, 1:])
    return pd.DataFrame({"a": first, "b": second})


@pytest.fixture(scope="session")
def children():
    """Rows in all areas of the lattice but the last, with their true mean."""
    rng, size = np.random.default_rng(1), 600
    data = pd.DataFrame(
        {
            "area": rng.integers(15, size=size),
            "age": rng.integers(0, 40, size),
            "x": rng.uniform(1, 5, size),
            "school": rng.choice(["none", "primary", "secondary"], size),
        }
    )
    data["village"] = data["area"] * 10 + rng.integers(4, size=size)
    data["true"] = np.sin(data["age"] / 6) + 0.4 * (data["school"] == "secondary")
    data["true"] += 0.4 * (data["area"] // 4)
    return data.assign(y=data["true"] + rng.normal(0, 0.5, size))
