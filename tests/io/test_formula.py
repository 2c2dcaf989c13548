import pytest

from offstat import InputError
from offstat.io.formula import parse_formula


def test_terms_expand_and_awkward_names_are_columns():
    formula = parse_formula("log(FIXED.ASSETS) ~ a * C(`b c`) + I(x**2) + I(s == 'x y') - 1")
    assert (formula.outcome.column, formula.outcome.function) == ("FIXED.ASSETS", "log")
    assert [[x.column for x in term] for term in formula.terms] == [
        ["a"],
        ["b c"],
        ["x"],
        ["s"],
        ["a", "b c"],
    ]


@pytest.mark.parametrize(
    "text",
    [
        "y ~ open('made', 'w')",
        "y ~ I(x + open('made', 'w'))",
        "y ~ {open('made', 'w')}",
        "y ~ np.exp(x)",
        "y ~ .",
        "x + z",
        "a + b ~ x",
        "y ~ (",
        "y ~ 0",
        3,
    ],
)
def test_nothing_else_is_accepted_or_run(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        parse_formula(text)
    assert not list(tmp_path.iterdir())
