"""Run an agent of a framework, and yield its output as events for `client.run`. docs/agents.md is their manual.

None of the frameworks is a dependency. Closing or cancelling one of these generators stops its agent.
"""

from tokentee.adapters.langgraph import stream_langgraph
from tokentee.adapters.openai_agents import stream_openai_agents
from tokentee.adapters.pydantic_ai import stream_pydantic_ai

__all__ = ["stream_langgraph", "stream_openai_agents", "stream_pydantic_ai"]
