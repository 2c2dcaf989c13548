"""Column names that other programs accept."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

_STATA = "_all|_b|byte|_coef|_cons|double|float|if|in|int|long|_n|_pi|_pred|_rc|_skip|strl?\\d*"
_R = "else|for|while|repeat|function|next|break|true|false|null|na|inf|nan"
_RESERVED = {
    "spss": "all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with",
    "stata": f"{_STATA}|using|with",
    "scripts": f"{_STATA}|using|with|{_R}",
}


def plain_names(
    names: Iterable[str], program: Literal["spss", "stata", "scripts"]
) -> dict[str, str]:
    """Each name as `program` takes it, all different in any letter case.

    Scripts, which R and Stata both run, get ASCII names.
    """
    plain = {name: _plain(name, program) for name in names}
    taken, chosen = set[str](), {}
    for name in sorted(plain, key=lambda name: plain[name] != name):  # a fit name keeps its place
        new, number = plain[name], 1
        while new.casefold() in taken:
            number += 1
            new = f"{plain[name][:26]}{number}"
        taken.add(new.casefold())
        chosen[name] = new
    return {name: chosen[name] for name in plain}


def _plain(name: str, program: str) -> str:
    if program == "scripts":
        name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    plain = re.sub(r"[^\w.]|\.$" if program == "spss" else r"\W", "_", name)
    if not plain[:1].isalpha() or re.fullmatch(_RESERVED[program], plain, re.IGNORECASE):
        plain = f"v{plain}"
    if program == "spss":
        return plain.encode()[:64].decode(errors="ignore").rstrip(".")
    return plain.encode()[: 32 if program == "stata" else 28].decode(errors="ignore")
