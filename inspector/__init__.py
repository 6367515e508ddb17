"""See which tensors PyTorch saves for backward, what they cost, and how to keep fewer."""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inspector.api import estimate, inspect, profile, record
    from inspector.comparison import diff
    from inspector.errors import InspectorError
    from inspector.fitting import fit
    from inspector.notebook.explorer import explore
    from inspector.notebook.magic import load_ipython_extension
    from inspector.picture import make_dot
    from inspector.report import Report, load
    from inspector.rewrite import compare, slim, verify

__all__ = [
    "InspectorError",
    "Report",
    "compare",
    "diff",
    "estimate",
    "explore",
    "fit",
    "inspect",
    "load",
    "load_ipython_extension",
    "make_dot",
    "profile",
    "record",
    "slim",
    "verify",
]

# Names load on first use, so that reading a saved report or `--help` never waits for torch.
_HOMES = {
    "api": ("estimate", "inspect", "profile", "record"),
    "comparison": ("diff",),
    "errors": ("InspectorError",),
    "fitting": ("fit",),
    "notebook.explorer": ("explore",),
    "notebook.magic": ("load_ipython_extension",),
    "picture": ("make_dot",),
    "report": ("Report", "load"),
    "rewrite": ("compare", "slim", "verify"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            state = random.getstate()  # Importing rich draws from the user's generator.
            home = import_module(f"{__name__}.{module}")
            random.setstate(state)
            return globals().setdefault(name, getattr(home, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
