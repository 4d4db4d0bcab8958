"""A module for each kind of upstream, named after the kind and holding one subclass of Provider. None does I/O."""

from functools import cache
from importlib import import_module
from inspect import getmembers, isclass
from pkgutil import iter_modules
from typing import Any

from tokentee_core.config.loading import types_of
from tokentee_workers.providers.base.provider import Provider


@cache
def providers() -> dict[str, type[Provider]]:
    """By kind."""
    modules = {found.name: import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__)}
    return {
        name.replace("_", "-"): each
        for name, module in sorted(modules.items())
        for _, each in getmembers(module, isclass)
        if issubclass(each, Provider) and each.__module__ == module.__name__
    }


def option_types() -> dict[str, Any]:
    """The type of each setting that belongs to one kind."""
    return {name: type_ for each in providers().values() for name, type_ in types_of(each.options_type).items()}
