"""How events look on the wire. No module here does I/O."""

from tokentee_gateway.formats.ai_sdk import UiMessageStream
from tokentee_gateway.formats.base import Format
from tokentee_gateway.formats.native import Ndjson, Sse
from tokentee_gateway.formats.openai import Chunks
from tokentee_gateway.formats.snapshots import NdjsonSnapshots, SseSnapshots

FORMATS: dict[str, tuple[type[Format], type[Format]]] = {
    "events": (Sse, Ndjson),
    "snapshots": (SseSnapshots, NdjsonSnapshots),
    "openai": (Chunks, Chunks),
    "ai-sdk": (UiMessageStream, UiMessageStream),
}
"""By `?format=`: the class for SSE, and the class for a client that accepts NDJSON."""
