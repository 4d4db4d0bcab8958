"""Puts the operator's system prompt into a request, in place of any that the caller has sent."""

from typing import Any

from tokentee_core.announcement import ChatTemplate, fill
from tokentee_core.config.overrides import normalize, override, remove

_ROLES = ("system", "developer")
_OTHER_FIELDS = ("system", "system_prompt", "system_instruction", "instructions", "chat_template")
"""Some server takes each of these for a system prompt, or for a way to leave one out."""


def replace_system(request: dict[str, Any], text: str, chat: ChatTemplate) -> dict[str, Any]:
    forced = {name: fill(value, {"$system": text}) for name, value in chat.fields_with("$system").items()}
    own = [fill(chat.roles["system"], {"$text": text})] if "system" in chat.roles else []
    for name in chat.fields_with("$messages"):
        given = [value for spelling, value in request.items() if normalize(spelling) == normalize(name)]
        if given and isinstance(given[-1], list):
            forced[name] = [*own, *(message for message in given[-1] if not _is_system(message))]
        elif given:
            forced[name] = given[-1]
    return override(remove(request, [*_OTHER_FIELDS, *chat.fields_with("$messages")]), forced)


def _is_system(message: Any) -> bool:
    """Servers written in Go ignore the case of a field's name, and Ollama that of a role too."""
    return isinstance(message, dict) and any(
        normalize(name) == "role" and isinstance(role, str) and normalize(role.strip()) in _ROLES
        for name, role in message.items()
    )
