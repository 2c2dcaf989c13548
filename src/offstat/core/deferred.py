"""Parts of SciPy that load on first use, for the modules that every command imports."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["sparse", "special"]


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(importlib.import_module(self._module), name))


if TYPE_CHECKING:
    from scipy import sparse, special
else:
    sparse, special = _Deferred("scipy.sparse"), _Deferred("scipy.special")
