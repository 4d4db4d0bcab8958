"""A module for each wire format, named after its kind and holding one class named `Format`. None does I/O.

Modules without a `Format` hold what the formats share.
"""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from tokentee_workers.providers.base import Provider


@cache
def formats() -> dict[str, type[Provider]]:
    """By kind."""
    modules = {found.name: import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__)}
    return {kind: module.Format for kind, module in modules.items() if hasattr(module, "Format")}
