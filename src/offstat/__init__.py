"""Bayesian methods for official statistics. Each public name is loaded on first use."""

import importlib

from offstat._catalogue import MODULES as _MODULES

__version__ = "0.1.0"
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'offstat' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"offstat.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
