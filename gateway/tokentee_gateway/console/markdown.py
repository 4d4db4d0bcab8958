"""POST /v1/markdown, by which the console formats answers."""

import asyncio
from collections import Counter
from functools import cached_property
from typing import Annotated, Any
lazy from concurrent.futures import InterpreterPoolExecutor

from msgspec import Meta, Raw, Struct
from starlette.types import ASGIApp

from tokentee.errors import ApiError
from tokentee_gateway.capacity import Busy
from tokentee_gateway.console.trees import parse_all
from tokentee_gateway.http.responses import json_response
from tokentee_gateway.routing.context import Context
from tokentee_gateway.routing.operation import Operations

MOST_TEXTS, MOST_CHARACTERS = 50, 100_000
"""In one request."""
MOST_CALLS_OF_A_TENANT = 16

Texts = Annotated[list[str], Meta(max_length=MOST_TEXTS)]

operations = Operations()


class Parsed(Struct, rename="camel"):
    blocks: list[Any]
    closed_blocks: int
    closed_lines: int
    """So many blocks, and the lines that they stand on, stay as they are whatever is appended."""


class _Parser:
    """An odd text can take seconds to parse. An interpreter of its own has its own lock, so no token waits for that."""

    def __init__(self) -> None:
        self._calls = Counter[str]()

    @cached_property
    def _pool(self) -> InterpreterPoolExecutor:
        return InterpreterPoolExecutor(1)

    async def parse(self, tenant: str, texts: list[str]) -> bytes:
        if self._calls[tenant] >= MOST_CALLS_OF_A_TENANT:
            raise Busy(f"is already parsing {MOST_CALLS_OF_A_TENANT} requests of this tenant")
        self._calls[tenant] += 1
        try:
            return await asyncio.wrap_future(self._pool.submit(parse_all, texts))
        finally:
            self._calls[tenant] -= 1


_parser = _Parser()


@operations.add(
    "POST", "/v1/markdown", "parseMarkdown", "For the console: texts as trees.", replies={200: list[Parsed]}, body=Texts
)
async def markdown(context: Context) -> ASGIApp:
    context.access.require_key()
    texts: list[str] = await context.body(Texts)
    if sum(map(len, texts)) > MOST_CHARACTERS:
        raise ApiError(413, "body_too_large", f"The texts have more than {MOST_CHARACTERS} characters.")
    return json_response(Raw(await _parser.parse(context.access.tenant, texts)))
