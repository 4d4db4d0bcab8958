"""Opens an event stream the way a request asks for it."""

from collections.abc import Mapping

from tokentee.errors import invalid
from tokentee_gateway.formats import FORMATS
from tokentee_gateway.formats.base import Format
from tokentee_gateway.http import Call
from tokentee_gateway.live.cursor import Cursor, parse_cursor
from tokentee_gateway.live.viewer import Viewer


def wants_stream(call: Call) -> bool:
    accept = call.request.headers.get("accept", "")
    return "text/event-stream" in accept or "application/x-ndjson" in accept


def format_of(call: Call, *, of_channel: bool = False) -> Format:
    name = call.request.query_params.get("format", "events")
    if name not in FORMATS or (of_channel and not FORMATS[name][0].resumable):
        known = [name for name, (format, _) in FORMATS.items() if format.resumable or not of_channel]
        raise invalid(f"format must be one of {', '.join(known)}.")
    return FORMATS[name]["application/x-ndjson" in call.request.headers.get("accept", "")]()


def cursor_of(call: Call, format: Format) -> Cursor:
    last_id = call.request.headers.get("last-event-id") or call.request.query_params.get("lastEventId")
    return parse_cursor(last_id if format.resumable else None)


def open_stream(call: Call, topic: str, format: Format, headers: Mapping[str, str] | None = None) -> Viewer:
    call.access.require_scope("read")
    return Viewer(call.hub, call.access, topic, format, cursor_of(call, format), headers)
