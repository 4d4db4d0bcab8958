"""Finds the tools in a request that the provider runs, and that may change something."""

from typing import Any

from tokentee_workers.providers.base.values import text_in, value_in

_RUN_BY_THE_CALLER = (
    *("function", "custom", "namespace", "computer", "local_shell", "apply_patch"),
    *("bash_", "text_editor_", "memory_"),  # Anthropic's, which a date follows.
)
_ONLY_READ = ("web_search", "web_fetch", "file_search", "x_search", "tool_search", "browser_search", "image_generation")
_HOLD_REMOTE_TOOLS = ("mcp_servers", "mcpServers")


def has_remote_tools(body: dict[str, Any]) -> bool:
    """A type that is unknown counts. So does a stored prompt of OpenAI's, whose tools cannot be seen."""
    tools = body["tools"] if isinstance(body.get("tools"), list) else []
    types = filter(None, (text_in(value_in(tool, "type")) for tool in tools))
    return bool(
        any(not type_.startswith((*_RUN_BY_THE_CALLER, *_ONLY_READ)) for type_ in types)
        or any(value_in(holder, name) for holder in (body, *tools) for name in _HOLD_REMOTE_TOOLS)
        or value_in(body, "prompt", "id")
    )
