"""Networks (Sebastiani and Ramoni): beside bnlearn and pyAgrum, and the intervals' coverage."""

import itertools
from collections import defaultdict

import numpy as np
import pandas as pd

import offstat
from offstat.stats.networks.graphs import distance, parents
from offstat.stats.networks.imputation import unit_prior
from offstat.stats.networks.inference import posterior_draw
from validation.figures import at_least, at_most, averaged, stored
from validation.study import long_study, study

SIZE, LEAST_SHARE = 10_000, 0.02
rng = np.random.default_rng(1)


def read(run, name):
    path = f"networks/{name}.csv.gz"
    return run.csv(path, dtype="category", keep_default_na=False, na_values=[""]).dropna()


def all_levels(frame):
    return {name: sorted(frame[name].dropna().unique()) for name in frame}


@study()
def references(run):
    """The largest gaps from bnlearn's scores and pyAgrum's queries, and the paper's K2 search."""
    alarm, arcs = read(run, "alarm"), run.csv("networks/alarm_true_arcs.csv")
    expected = run.expected("networks/expected_alarm_scores.json")
    true, at_5 = (
        offstat.learn_network(alarm, alpha=alpha, method="given", required=arcs) for alpha in (1, 5)
    )
    sums, by_node = true.variables.sum(), pd.Series(expected["bdeu_1_by_node"])
    gaps = [true.score - expected["bdeu_1"], at_5.score - expected["bdeu_5"]]
    gaps += [
        sums[x] - expected[y] for x, y in [("k2",) * 2, ("bic",) * 2, ("log_likelihood", "loglik")]
    ]
    gaps += list(true.variables["bdeu"] - by_node)
    network = offstat.read_network(run.path("networks/alarm.bif"))
    errors = [
        network.query(x["target"], given=x["evidence"])["estimate"] - pd.Series(x["posterior"])
        for x in run.expected("networks/expected_alarm_queries.json")["queries"]
    ]
    yield "scores", {"gap": at_most(np.abs(gaps).max(), 1e-6)}
    yield "queries", {"gap": at_most(np.abs(pd.concat(errors).to_numpy()).max(), 1e-7)}
    k2 = offstat.learn_network(alarm, alpha=1, method="k2", order=expected["order"])
    yield "K2", {"score": k2.score, "arcs": len(k2.arcs)}


@study(needs="bnlearn")
def bnlearn(run):
    """The peer's log BDeu scores at alpha 1; its last search restarts 100 times."""
    for name in ("alarm", "household_survey"):
        data = run.path(f"networks/{name}.csv.gz")
        found = run.driver("survey-networks.R", data, "hc,tabu,restart", 1)
        yield name, {search: found[search]["bdeu"] for search in ("hc", "tabu", "restart")}


@study(10, full=20)
def search(run):
    """Our scores at alpha 1, and the pairs joined otherwise than in the true graph."""
    arcs = run.csv("networks/alarm_true_arcs.csv")
    true = offstat.learn_network(read(run, "alarm"), alpha=1, method="given", required=arcs)
    for name, rounds in itertools.product(["alarm", "household_survey"], [1, None]):
        frame, seeds = read(run, name), range(run.trials)
        fits = [offstat.learn_network(frame, alpha=1, rounds=rounds, seed=seed) for seed in seeds]
        scores = [fit.score for fit in fits]
        row = {"seeds": len(seeds), "worst": min(scores), "best": max(scores)}
        if not rounds:  # the peer's score is stored to two decimals
            row["worst"] = at_least(min(scores), stored("networks.bnlearn")[name]["restart"] - 0.01)
        if name == "alarm":
            row["wrong pairs"] = max(distance(x.model.graph, true.model.graph) for x in fits)
        yield name + ", one round" * bool(rounds), row


@long_study(5)
def households(run):
    """Scores on household_survey, and synthetic records' total variation over two-way tables."""
    frame, page = read(run, "household_survey"), run.folder / "page.html"
    yield "alpha 5", {"score": offstat.learn_network(frame, alpha=5).score}
    is_held = np.arange(len(frame)) % 5 == 4
    network = offstat.learn_network(frame[~is_held], levels=all_levels(frame), seed=1)
    yield "held out", {"score": network.log_probability(frame[is_held]).mean()}
    network, text = offstat.learn_network(frame, seed=1), frame.astype(str)
    real = {x: text.value_counts([*x], normalize=True) for x in itertools.combinations(frame, 2)}

    def variation(records):
        records = records.astype(str)
        gaps = [
            records.value_counts([*x], normalize=True).sub(y, fill_value=0) for x, y in real.items()
        ]
        return np.mean([gap.abs().sum() / 2 for gap in gaps])

    for epsilon in (None, 4, 1):
        releases = [network.sample(len(frame), epsilon=epsilon) for _ in range(run.trials)]
        trials = [{"distance": variation(x.data), **x.measures} for x in releases]
        yield f"epsilon {epsilon}", averaged(trials)
    for epsilon in (4, 1):
        options = {"epsilon": epsilon, "graph": "learnt", "force": True}
        pages = [network.publish(page, **options) for _ in range(run.trials)]
        mean = np.mean([variation(x.sample(len(frame)).data) for x in pages])
        yield f"epsilon {epsilon}, learnt graph", {"distance": mean}
    shuffled = text.apply(lambda column: rng.permutation(column.to_numpy()))
    yield "independent columns", {"distance": variation(shuffled)}
    yield "resampled", {"distance": variation(text.sample(frac=1, replace=True, random_state=rng))}


def questions(people, conditions, count):
    """A target, the conditions that a random person meets, and the population's shares."""
    for _ in range(count):
        target, *names = rng.choice(people.columns, conditions + 1, replace=False).tolist()
        person = rng.integers(len(people))
        given = {name: people[name].iloc[person] for name in names}
        meets = np.ones(len(people), bool)
        for name, level in given.items():
            meets &= people[name].to_numpy() == level
        shares = people[target][meets].value_counts(normalize=True)
        yield target, given, shares[shares > LEAST_SHARE]


def marks(network, asked):
    """Means over the true shares."""
    rows = [
        network.query(x, given=given).loc[true.index].assign(true=true) for x, given, true in asked
    ]
    table = pd.concat(rows, ignore_index=True)
    return (
        table.assign(
            covers=table["true"].between(table["lower"], table["upper"]),
            error=(table["estimate"] - table["true"]).abs(),
            width=table["upper"] - table["lower"],
        )[["covers", "error", "width"]]
        .mean()
        .to_dict()
    )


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


def covered(run, name, design, epsilons, conditions, queries):
    """By the network that answers and the number of conditions. A trial is a sample."""
    people = run.population(name).assign(age=lambda x: np.minimum(x["age"] // 12, 6))
    if name == "cces":
        people = people.apply(lambda column: pd.factorize(column, sort=True)[0])
    levels, found, page = all_levels(people), defaultdict(list), run.folder / "page.html"
    for _ in range(run.trials):
        sample, options = design(people)
        network = offstat.learn_network(sample, levels=levels, seed=1, **options)
        pages = {f"page {x}": network.publish(page, epsilon=x, force=True) for x in epsilons}
        for count in conditions:
            asked = list(questions(people, count, queries))
            for kind, answering in ({"query": network} | pages).items():
                found[f"{kind}, {count} conditions"].append(marks(answering, asked))
            if design is simple and count == 2:
                found["tables alone"].append({"held": own_coverage(network, asked)})
    for case, trials in sorted(found.items()):
        yield f"{name}, {design.__name__}, {case}", averaged(trials, ["covers"])


@study(10)
def queries(run):
    """Shares over 2% given two conditions, in samples of 10,000 from cps."""
    yield from covered(run, "cps", simple, [1], [2], queries=40)


@long_study(5)
def designs(run):
    """The same with other conditions, designs and populations."""
    for name in ("cps", "cces"):
        yield from covered(run, name, simple, [1, 4], [0, 1, 2, 4], queries=200)
    for design in (informative, with_gaps, clustered):
        yield from covered(run, "cps", design, [1], [0, 2], queries=200)
