"""Applies defaults and overrides to a request.

Servers take one setting under several spellings and names. Whichever side wins must win under all of them.
"""

from collections.abc import Iterable
from typing import Any

_LONGEST_NAME = 256


def normalize(name: str) -> str:
    """Go servers such as Ollama ignore case, also beyond ASCII, and Gemini takes snake_case as well as camelCase."""
    if len(name) > _LONGEST_NAME:
        return name
    return name.upper().casefold().replace("\N{COMBINING DOT ABOVE}", "").replace("_", "").replace("-", "")


_OUTPUT_LIMITS = frozenset(
    map(normalize, ("max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict", "num_predict"))
)
_MODEL_CHOOSERS = frozenset(
    map(
        normalize,
        (
            *("models", "model_list", "model_id", "deployment", "deployment_id", "engine"),
            *("fallbacks", "context_window_fallbacks", "context_window_fallback_dict", "content_policy_fallbacks"),
        ),
    )
)
"""They can send a call to another model than `model`, in OpenRouter, LiteLLM or a URL."""
_LAYERS = frozenset(map(normalize, ("extra_body", "fallbacks")))
"""LiteLLM lays what they hold over the request."""


def _setting(name: str) -> str:
    normalized = normalize(name)
    return "maxtokens" if normalized in _OUTPUT_LIMITS else normalized


def merge(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """Objects merge key by key; anything else in `top` replaces what `base` has, under whatever name."""
    if not base or not top:
        return top or base
    replaced = {_setting(name) for name in top}
    merged: dict[str, Any] = {}
    below: dict[str, dict[str, Any]] = {}
    for name, value in base.items():
        if (setting := _setting(name)) not in replaced:
            merged[name] = value
        elif isinstance(value, dict):
            below[setting] = value
    for name, value in top.items():
        merged[name] = merge(below.get(_setting(name), {}), value) if isinstance(value, dict) else value
    return merged


def override(request: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Like `merge`, and drops what else in the request could undo an override."""
    if not overrides:
        return request
    settings = frozenset(map(_setting, overrides))
    choosers = _MODEL_CHOOSERS if "model" in settings else frozenset()
    return merge(_without(request, choosers, settings | choosers), overrides)


def remove(request: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Drops these fields under every spelling."""
    settings = frozenset(map(_setting, names))
    left: dict[str, Any] = _without(request, settings, settings)
    return left


def system_prompt(system: str | None, overrides: dict[str, Any]) -> str | None:
    """An override named `system` means the same, although only some kinds have a field of that name."""
    return system or (text if isinstance(text := overrides.get("system"), str) else None) or None


def output_limit(request: dict[str, Any]) -> int | None:
    """The largest limit on output that it has, at the top or, as Gemini and Ollama take it, one level down."""
    layers = [request, *(value for value in request.values() if isinstance(value, dict))]
    numbers = [(name, value) for layer in layers for name, value in layer.items() if type(value) is int and value > 0]
    return max((value for name, value in numbers if _setting(name) == "maxtokens"), default=None)


def _without(value: Any, settings: frozenset[str], in_layers: frozenset[str]) -> Any:
    if isinstance(value, list):
        return [_without(item, settings, in_layers) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: _without(item, in_layers, in_layers) if setting in _LAYERS else item
        for name, item in value.items()
        if (setting := _setting(name)) not in settings
    }


def override_params(params: dict[str, str], overrides: dict[str, Any]) -> dict[str, str]:
    """A placeholder in an upstream's URL that is named like an override, such as {model}, takes its value."""
    forced = {normalize(name): str(value) for name, value in overrides.items() if isinstance(value, str | int)}
    if "model" in forced:
        forced = dict.fromkeys(_MODEL_CHOOSERS, forced["model"]) | forced
    return {name: forced.get(normalize(name), value) for name, value in params.items()}
