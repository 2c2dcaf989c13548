import pytest

import offstat


@pytest.fixture(scope="session")
def registers():
    return offstat.generate_people(people=4000, seed=1)


@pytest.fixture(scope="session")
def fields():
    return ["given_name", "surname", "sex", "born", "address", "postcode"]


@pytest.fixture(scope="session")
def files(registers):
    return [part.reset_index(drop=True) for _, part in registers.groupby("source")]


@pytest.fixture(scope="session")
def truth(files):
    both = files[0].merge(files[1], on="person", suffixes=("_a", "_b"))
    return both[["id_a", "id_b"]]


@pytest.fixture(scope="session")
def f1(truth):
    def score(links, true=truth):
        return 2 * len(links.merge(true, on=["id_a", "id_b"])) / (len(links) + len(true))

    return score
