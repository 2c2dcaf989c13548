"""Examples of the models of survey data."""

import numpy as np
import pandas as pd

from offstat.workflow.examples.base import Example, Setting, call


def factor_analysis(given: Setting) -> Example:
    rng, size = given.generator(), 1000 * given.scale
    loadings = np.kron(np.eye(3), [0.8, 0.7, 0.6, 0.5])
    items = rng.normal(size=(size, 3)) @ loadings + 0.6 * rng.normal(size=(size, 12))
    return call(pd.DataFrame(items).add_prefix("item_"))


def usual_intake(given: Setting) -> Example:
    rng, size = given.generator(), 1000 * given.scale
    person = np.append(np.arange(size), np.arange(size // 2))
    is_weekend = rng.random(person.size) < 3 / 7
    logs = rng.normal(4.3, 0.4, size)[person] + rng.normal(0.1 * is_weekend, 0.6)
    days = pd.DataFrame(
        {
            "id": person,
            "day": 1 + np.arange(person.size) // size,
            "weekend": is_weekend,
            "vitamin_c": np.exp(logs).round(2),
        }
    )
    return call(days, person="id", intake="vitamin_c", recall="day", weekend="weekend", below=[60])


def simultaneous(given: Setting) -> Example:
    price, tax, age, unseen, noise = given.generator().normal(size=(5, 500 * given.scale))
    smoking = unseen - 0.8 * price - 0.4 * tax
    weight = 3.4 - 0.3 * smoking + 0.1 * age + 0.25 * unseen + 0.4 * noise
    births = pd.DataFrame(
        {"price": price, "tax": tax, "age": age, "smoking": smoking, "weight": weight}
    )
    return call(births, equations=["smoking ~ price + tax + age", "weight ~ smoking + age"])


def learn_network(given: Setting) -> Example:
    columns = ["age", "sex", "marital", "education", "activity", "tenure", "health", "income"]
    return call(given.survey(), columns=columns, weight="weight", cluster="household")


def read_network(given: Setting) -> Example:
    names = [f"wave_{n}" for n in range(20 * given.scale)]
    stays = given.generator().uniform(0.6, 0.9, len(names) - 1).round(2)
    lines = ["network panel { }"]
    lines += [f"variable {x} {{ type discrete [ 2 ] {{ working, idle }}; }}" for x in names]
    lines += [f"probability ( {names[0]} ) {{ table 0.6, 0.4; }}"]
    lines += [
        f"probability ( {now} | {then} ) {{ (working) {p}, {1 - p:.2f}; (idle) {1 - p:.2f}, {p}; }}"
        for then, now, p in zip(names, names[1:], stays, strict=False)
    ]
    path = given.folder / "panel.bif"
    path.write_text("\n".join(lines), encoding="utf-8")
    return call(path)
