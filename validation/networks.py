"""Networks: scores and queries against bnlearn's and pyAgrum's, and the coverage of intervals."""

import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import population, shared_folder, show

import offstat
from offstat.stats.networks.graphs import distance, parents
from offstat.stats.networks.imputation import unit_prior
from offstat.stats.networks.inference import posterior_draw

DATA = shared_folder() / "data" / "networks"
PAGE = Path(tempfile.mkdtemp()) / "page.html"
SIZE, SAMPLES, QUERIES, LEAST_SHARE = 10_000, 5, 200, 0.02
rng = np.random.default_rng(1)


def stored(name):
    path = DATA / f"{name}.csv.gz"
    return pd.read_csv(path, dtype="category", keep_default_na=False, na_values=[""]).dropna()


def all_levels(frame):
    return {name: sorted(frame[name].dropna().unique()) for name in frame}


def references():
    alarm, arcs = stored("alarm"), pd.read_csv(DATA / "alarm_true_arcs.csv")
    expected = json.loads((DATA / "expected_alarm_scores.json").read_text())
    true, at_5 = (
        offstat.learn_network(alarm, alpha=alpha, method="given", required=arcs) for alpha in (1, 5)
    )
    sums, by_node = true.variables.sum(), pd.Series(expected["bdeu_1_by_node"])
    gaps = [true.score - expected["bdeu_1"], at_5.score - expected["bdeu_5"]]
    gaps += [
        sums[x] - expected[y] for x, y in [("k2",) * 2, ("bic",) * 2, ("log_likelihood", "loglik")]
    ]
    gaps += list(true.variables["bdeu"] - by_node)
    network = offstat.read_network(DATA / "alarm.bif")
    errors = [
        network.query(x["target"], given=x["evidence"])["estimate"] - pd.Series(x["posterior"])
        for x in json.loads((DATA / "expected_alarm_queries.json").read_text())["queries"]
    ]
    worst = np.abs(gaps).max(), pd.concat(errors).abs().max()
    print("Largest error: scores {:.1e}, queries {:.1e}".format(*worst))
    k2 = offstat.learn_network(alarm, alpha=1, method="k2", order=expected["order"])
    print(f"K2 on alarm: {k2.score:.4f} with {len(k2.arcs)} arcs")
    rows = []
    for name, rounds in itertools.product(["alarm", "household_survey"], [1, None]):
        frame = stored(name)
        fits = [offstat.learn_network(frame, alpha=1, rounds=rounds, seed=s) for s in range(20)]
        scores = [fit.score for fit in fits]
        rows.append({"data": name, "rounds": rounds, "worst": min(scores), "best": max(scores)})
        if name == "alarm":
            rows[-1]["worst SHD"] = max(distance(x.model.graph, true.model.graph) for x in fits)
    show("Twenty seeds at alpha 1", rows)


def households():
    frame = stored("household_survey")
    print(f"\nhousehold_survey at alpha 5: {offstat.learn_network(frame, alpha=5).score:.4f}")
    is_held = np.arange(len(frame)) % 5 == 4
    network = offstat.learn_network(frame[~is_held], levels=all_levels(frame), seed=1)
    print(f"Held-out log probability: {network.log_probability(frame[is_held]).mean():.3f}")
    network, rows, text = offstat.learn_network(frame, seed=1), [], frame.astype(str)
    real = {x: text.value_counts([*x], normalize=True) for x in itertools.combinations(frame, 2)}

    def variation(records):
        records = records.astype(str)
        gaps = [
            records.value_counts([*x], normalize=True).sub(y, fill_value=0) for x, y in real.items()
        ]
        return np.mean([gap.abs().sum() / 2 for gap in gaps])

    for epsilon in (None, 4, 1):
        releases = [network.sample(len(frame), epsilon=epsilon) for _ in range(5)]
        means = pd.DataFrame(
            [{"distance": variation(x.data), **x.measures} for x in releases]
        ).mean()
        rows.append({"records": f"epsilon {epsilon}", **means})
    for epsilon in (4, 1):
        pages = [
            network.publish(PAGE, epsilon=epsilon, graph="learnt", force=True) for _ in range(5)
        ]
        mean = np.mean([variation(page.sample(len(frame)).data) for page in pages])
        rows.append({"records": f"epsilon {epsilon}, learnt graph", "distance": mean})
    shuffled = text.apply(lambda column: rng.permutation(column.to_numpy()))
    rows.append({"records": "independent columns", "distance": variation(shuffled)})
    rows.append({"records": "resampled", "distance": variation(text.sample(frac=1, replace=True))})
    show("Synthetic records: mean total variation over the two-way tables", rows)


def questions(people, conditions):
    """A target, the conditions that a random person meets, and the population's shares."""
    for _ in range(QUERIES):
        target, *names = rng.choice(people.columns, conditions + 1, replace=False).tolist()
        person = rng.integers(len(people))
        given = {name: people[name].iloc[person] for name in names}
        meets = np.ones(len(people), bool)
        for name, level in given.items():
            meets &= people[name].to_numpy() == level
        shares = people[target][meets].value_counts(normalize=True)
        yield target, given, shares[shares > LEAST_SHARE]


def marks(network, asked):
    """One row for each true share."""
    rows = [
        network.query(x, given=given).loc[true.index].assign(true=true) for x, given, true in asked
    ]
    table = pd.concat(rows, ignore_index=True)
    return table.assign(
        covers=table["true"].between(table["lower"], table["upper"]),
        error=(table["estimate"] - table["true"]).abs(),
        width=table["upper"] - table["lower"],
    )[["covers", "error", "width"]]


def own_coverage(network, asked):
    """Of intervals from the tables' posterior, which take the graph as true."""
    graph, names, covers = network.model.graph, network.names, []
    masses = [unit_prior(network.survey.table([*parents(graph, x), x])) for x in range(len(graph))]
    models = [posterior_draw(graph, masses, rng) for _ in range(200)]
    for target, given, true in asked[:30]:
        place = names.index(target)
        evidence = {names.index(x): network.nodes[names.index(x)].find(y) for x, y in given.items()}
        draws = pd.DataFrame([model.query([place], evidence)[0] for model in models])
        draws = draws.set_axis(network.nodes[place].index, axis=1)[true.index]
        covers += list(true.between(draws.quantile(0.025), draws.quantile(0.975)))
    return np.mean(covers)


def informative(people):
    chance = np.where(people.iloc[:, -1] == people.iloc[:, -1].mode()[0], 1.0, 4.0)
    chance *= 1 + people.iloc[:, 0].rank(pct=True).to_numpy() * 2
    rows = rng.choice(len(people), SIZE, p=chance / chance.sum())
    return people.iloc[rows].assign(w=1 / chance[rows]), {"weight": "w"}


def with_gaps(people):
    """Values are missing at random: more often where the first column is high."""
    sample = people.sample(SIZE, replace=True, random_state=rng).astype("Int64")
    chance = 0.3 * sample.iloc[:, 0].rank(pct=True).to_numpy(float)
    gaps = rng.random(sample.shape) < chance[:, None]
    gaps[:, 0] = False
    return sample.mask(gaps), {}


def clustered(people):
    """Threes of people who share their first two columns."""
    heads = people.sample(SIZE // 3, replace=True, random_state=rng)
    shared = list(people.columns[:2])
    alike = people.groupby(shared).indices
    rows = [rng.choice(alike[key], 3) for key in heads[shared].itertuples(index=False, name=None)]
    return people.iloc[np.concatenate(rows)].assign(home=np.arange(len(rows)).repeat(3)), {
        "cluster": "home"
    }


def simple(people):
    return people.sample(SIZE, replace=True, random_state=rng), {}


def coverage(name, people, designs):
    levels, found = all_levels(people), {}
    for design in designs:
        for _ in range(SAMPLES):
            sample, options = design(people)
            network = offstat.learn_network(sample, levels=levels, seed=1, **options)
            networks = {"learnt": network}
            for epsilon in (1, 4) if design is simple else (1,):
                networks[f"page {epsilon}"] = network.publish(PAGE, epsilon=epsilon, force=True)
            for conditions in (0, 1, 2, 4) if design is simple else (0, 2):
                asked = list(questions(people, conditions))
                for kind, answering in networks.items():
                    key = (design.__name__, kind, conditions)
                    found.setdefault(key, []).append(marks(answering, asked))
                if design is simple and conditions == 2:
                    own = pd.DataFrame({"covers": [own_coverage(network, asked)]})
                    found.setdefault(("simple", "tables alone", 2), []).append(own)
    rows = [
        {**dict(zip(["design", "network", "conditions"], key, strict=True)), **pd.concat(x).mean()}
        for key, x in sorted(found.items())
    ]
    show(f"95% intervals on {name}", rows)


if __name__ == "__main__":
    references()
    households()
    cps, cces = population("cps"), population("cces")
    cps["age"] = np.minimum(cps["age"] // 12, 6)
    cces["age"] = np.minimum(cces["age"] // 12, 6)
    coverage("CPS", cps, [simple, informative, with_gaps, clustered])
    coverage("CCES", cces.apply(lambda column: pd.factorize(column, sort=True)[0]), [simple])
