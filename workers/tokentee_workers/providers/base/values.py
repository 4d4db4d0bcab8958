"""Reads values out of whatever JSON an upstream sent."""

import math
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any

import msgspec


def text_in(value: Any) -> str:
    return value if isinstance(value, str) else ""


def json_text(value: Any) -> str:
    """Text is taken to be JSON already."""
    return value if isinstance(value, str) else "" if value is None else msgspec.json.encode(value).decode()


def parsed(value: Any) -> Any:
    """Decodes text that is JSON, and leaves everything else as it is."""
    with suppress(msgspec.DecodeError, RecursionError, TypeError):
        return msgspec.json.decode(value)
    return value


def without(fields: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}


def value_in(fields: Any, *path: str) -> Any:
    for name in path:
        fields = fields.get(name) if isinstance(fields, dict) else None
    return fields


def count_in(fields: Any, *path: str) -> int:
    """Returns 0 unless a sane count is at that path."""
    count = value_in(fields, *path)
    return int(count) if isinstance(count, int | float) and 0 < count < 1e13 else 0


def cost_in(fields: Any, *path: str) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        cost = float(value_in(fields, *path))
        return cost if math.isfinite(cost) and cost >= 0 else None
    return None


def cost_of(usage: Any) -> float | None:
    """As OpenRouter, Perplexity and xAI give it, under any kind."""
    ticks = cost_in(usage, "cost_in_usd_ticks")
    costs = cost_in(usage, "cost"), cost_in(usage, "cost", "total_cost"), ticks and ticks / 1e10
    return next((cost for cost in costs if cost is not None), None)
