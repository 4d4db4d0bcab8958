"""How events look on the wire. No module here does I/O."""

from tokentee_gateway.formats.base import Format
from tokentee_gateway.formats.native import Ndjson, Sse
from tokentee_gateway.formats.snapshots import NdjsonSnapshots, SseSnapshots

FORMATS: dict[str, tuple[type[Format], type[Format]]] = {
    "events": (Sse, Ndjson),
    "snapshots": (SseSnapshots, NdjsonSnapshots),
}
"""By `?format=`: the class for SSE, and the class for a client that accepts NDJSON."""
