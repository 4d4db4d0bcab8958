"""Applies an operator's defaults and overrides to a request."""

from typing import Any


def merge(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """Objects merge key by key; anything else in `top` replaces what `base` has."""
    merged = dict(base)
    for key, value in top.items():
        below = merged.get(key)
        merged[key] = merge(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return merged


def override(request: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    return merge(request, overrides)
