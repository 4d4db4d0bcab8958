"""Builds /openapi.json. The schemas come from the types that the routes decode and encode."""

import re
from functools import cache
from importlib.metadata import version
from typing import get_args

import msgspec

from tokentee.events import Event
from tokentee.store.reading import TASK_ID
from tokentee_gateway.operations import OPERATIONS, Object, Operation, Refusal

_REF = "#/components/schemas/{name}"
_NAME = {"type": "string", "minLength": 1, "maxLength": 256, "pattern": r"^[^/\x00-\x1f\x7f-\x9f]+$"}
_ID = {"type": "string", "pattern": f"^{TASK_ID.pattern}$"}


def _json(kind: object) -> Object:
    (schema,), _ = msgspec.json.schema_components([kind], ref_template=_REF)
    return {"application/json": {"schema": schema}}


def _describe(path: str, operation: Operation) -> Object:
    responses: Object = {
        str(status): {"description": "Success", "content": _json(kind) if kind else {}}
        for status, kind in operation.replies.items()
    }
    if operation.streams:
        responses["200"]["content"] |= {"text/event-stream": {}, "application/x-ndjson": {}}
    if path == "/metrics":
        responses["200"]["content"] = {"text/plain": {}}
    responses["default"] = {"description": "An error. 429 and 503 carry Retry-After.", "content": _json(Refusal)}
    in_path = [
        {"in": "path", "name": name, "required": True, "schema": _ID if name == "taskId" else _NAME}
        for name in re.findall(r"{(\w+)}", path)
    ]
    described = {
        "operationId": operation.name,
        "summary": operation.summary,
        "parameters": [*in_path, *operation.parameters],
        "responses": responses,
    }
    if operation.body:
        described["requestBody"] = {"required": True, "content": _json(operation.body)}
    if path.startswith("/v1/"):
        described["security"] = [{"bearer": []}, {"token": []}]
    elif path == "/metrics":
        described["security"] = [{"bearer": []}]
    return described


def _schemas() -> Object:
    kinds = [kind for operation in OPERATIONS.values() for kind in (operation.body, *operation.replies.values())]
    (event, *_), schemas = msgspec.json.schema_components([Event, Refusal, *filter(None, kinds)], ref_template=_REF)
    for kind in get_args(Event):
        schemas[kind.__name__]["properties"] |= {"taskId": _ID, "msgId": _NAME}
        schemas[kind.__name__]["required"] += ["taskId", "msgId"]
    return schemas | {"Event": event | {"description": "A `data:` line of SSE, or a line of NDJSON."}}


@cache
def document() -> Object:
    paths: dict[str, Object] = {}
    for (method, path), operation in OPERATIONS.items():
        paths.setdefault(path, {})[method.lower()] = _describe(path, operation)
    return {
        "openapi": "3.1.0",
        "info": {"title": "tokentee", "version": version("tokentee")},
        "paths": paths,
        "components": {
            "schemas": _schemas(),
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer", "description": "An API key or a token."},
                "token": {"type": "apiKey", "in": "query", "name": "token", "description": "A token, never a key."},
            },
        },
    }
