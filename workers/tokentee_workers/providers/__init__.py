"""A module for each wire format, named after its kind and holding one class named `Format`. None does I/O."""

from importlib import import_module

from tokentee_workers.providers.base import Provider


def provider_for(kind: str) -> type[Provider]:
    provider: type[Provider] = import_module(f"{__name__}.{kind}").Format
    return provider
