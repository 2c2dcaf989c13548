"""The words that a page shows for the names in our tables. Users' own names stay as they are."""

import re

import pandas as pd

_ESTIMATE = {"estimate": "estimate", "sd": "std. error", "lower": "lower 95%", "upper": "upper 95%"}
_LISTS_OF_OURS = ("quantity", "term", "test", "estimator", "limit")
_SPACED = re.compile(
    "(lag|factor|component)_[0-9]+|(false|missed|true)_links|(between|within)_variance|by_chance"
    "|log_(evidence|likelihood|mass)|merged_area|in_hotspots|sample_(uniques|mean)|if_sample_known"
    "|(fitted|first_recall)_mean|zero_recalls|seasonality_left|leap_year|trading_days|total_score"
    "|nearest_service|within_share"
)
_WORDS = {
    **{
        f"{name}_{end}": f"{name}, {end} 95%"
        for name in ("adjusted", "growth", "effect")
        for end in ("lower", "upper")
    },
    **{f"sign_{level}": f"sign at {level}%" for level in (80, 95)},
    "bayes_median": "Bayes, median",
    "bayes_midpoint": "Bayes, mid-point",
    "chi_square": "chi-square",
    "conditional_f": "conditional F",
    "effective_with_two": "their effective number",
    "first_stage_f": "first-stage F",
    "kruskal_wallis": "Kruskal-Wallis",
    "kruskal_wallis_recent": "Kruskal-Wallis, last years",
    "largest_within": "close, of the ten largest",
    "log_bayes_factor": "log Bayes factor",
    "ols_sd": "ols, std. error",
    "p_positive": "chance positive",
    "p_value": "p-value",
    "people_with_two": "people with two recalls",
    "qs": "QS",
    "r2_from_scores": "R² from scores",
    "r2_known": "R² from known columns",
    "r2_raw": "plain R²",
    "refuse_leverage": "leverage for refusal",
    "refuse_r2": "R² for refusal",
    "review_leverage": "leverage for review",
    "review_r2": "R² for review",
    "sargan_p": "Sargan p-value",
    "two_stage": "two-stage",
    "two_stage_sd": "two-stage, std. error",
    "within_known": "close without the outputs",
}


def words(name: object) -> str:
    """One of our names, or a formula's term, as a reader would say it."""
    text = str(name)
    if _SPACED.fullmatch(text):
        return text.replace("_", " ")
    return _WORDS.get(text) or re.sub(r"\[T\.([^]]*)\]", r" = \1", text)


def headings(names: list[str]) -> list[str]:
    """A table's headings. The columns of a summary are known by standing together."""
    known = _ESTIMATE if set(_ESTIMATE) <= set(names) else {}
    return [known.get(name) or words(name) for name in names]


def worded(frame: pd.DataFrame) -> pd.DataFrame:
    """With words for the rows that we named."""
    for place, name in enumerate(frame.index.names):
        if name in _LISTS_OF_OURS:
            frame = frame.rename(index=words, level=place)
    return frame
