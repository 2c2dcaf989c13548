import numpy as np
import pandas as pd
import pytest

PAY, JOB = ["high", "low", "none"], ["employee", "idle", "owner", "retired"]


@pytest.fixture(scope="session")
def joint():
    """A population by age, pay and job. No employee is unpaid, and nobody young has retired."""
    table = np.random.default_rng(5).gamma(0.8, size=(3, 3, 4)) + 0.05
    table[:, 2, 0] = table[0, :, 3] = 0
    return table / table.sum()


@pytest.fixture(scope="session")
def draw(joint):
    def sample(size, rng, favour=1.0):
        chances = (joint * favour).ravel()
        cell = rng.choice(joint.size, size, p=chances / chances.sum())
        age, pay, job = np.unravel_index(cell, joint.shape)
        weight = joint.ravel()[cell] / chances[cell]
        columns = {"pay": np.array(PAY)[pay], "job": np.array(JOB)[job], "weight": weight}
        return pd.DataFrame({"age": 20 + 25 * age, **columns})

    return sample


@pytest.fixture(scope="session")
def pair(draw):
    rng = np.random.default_rng(1)
    return draw(1500, rng).drop(columns="job"), draw(2500, rng).drop(columns="pay")


@pytest.fixture(scope="session")
def names():
    return {"y": "pay", "z": "job", "common": ["age"], "seed": 1}


@pytest.fixture(scope="session")
def zeros():
    return ["job != 'employee' or pay != 'none'", "age > 30 or job != 'retired'"]
