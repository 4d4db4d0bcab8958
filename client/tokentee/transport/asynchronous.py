"""The transport for a client on asyncio. blocking.py is its twin, and call.py decides for both."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from contextlib import suppress
from functools import cache
from typing import Any, Self

from tokentee.transport.call import Broken, Call, Names, Refused, is_pass_through


class AsyncTransport:
    def __init__(self, library: Any, client: Any) -> None:
        self.library = library
        self.client = client
        self._names = Names()
        self._outliving: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if self._outliving:
            await asyncio.wait(self._outliving, timeout=5)
        await self.client.aclose()

    def outlive(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Runs work that must be done even if its caller is cancelled."""
        self._outliving.add(task := asyncio.create_task(work))
        task.add_done_callback(self._outliving.discard)
        return task

    async def handle_async_request(self, request: Any) -> Any:
        if not is_pass_through(request):
            return await self.client.send(request, stream=True)
        await request.aread()
        call = Call(self.library, request, self._names.name(request))
        try:
            return await _reply_type(self.library)(self, call).begin()
        finally:
            if call.head is None:
                self._names.note_unanswered(request, call.name)


class _Reply:
    def __init__(self, transport: AsyncTransport, call: Call) -> None:
        self._transport, self._library, self._call = transport, transport.library, call
        self._sending: asyncio.Task[Any] | None = None
        self._closing: asyncio.Task[None] | None = None

    async def begin(self) -> Any:
        call, self._rest = self._call, self._pieces()
        self._first = await anext(self._rest, b"")
        if call.head is None:
            return self._sending and self._sending.result()
        return self._library.Response(call.head["status"], headers=call.head["headers"], stream=self)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._first:
            yield self._first
        async for piece in self._rest:
            if piece:
                yield piece

    async def _pieces(self) -> AsyncGenerator[bytes]:
        """Yields once the head has come. If the gateway refuses the call, it yields nothing."""
        call, response = self._call, None
        try:
            while not (call.has_ended or self._closing):
                try:
                    # The request is seen through even after a cancel, since only its response names the task.
                    self._sending = self._transport.outlive(
                        self._transport.client.send(call.next_request(), stream=True)
                    )
                    response = await asyncio.shield(self._sending)
                    if not call.accepts(response):
                        if call.head is None:
                            return
                        raise Broken(call.refusal(await response.aread() and response))
                    async for data in response.aiter_bytes():
                        if (pieces := call.feed(data)) or call.head:
                            yield b"".join(pieces)
                    if not call.has_ended:
                        raise self._library.RemoteProtocolError("The gateway ended the reply early.")
                except Broken as broken:
                    await self._hang_up()
                    raise broken.error from None
                except (self._library.TransportError, self._library.StreamError, Refused) as failure:
                    if self._closing or call.has_ended:
                        return
                    if (
                        (wait := call.wait_before_retry()) is None
                        and isinstance(failure, Refused)
                        and call.head is None
                    ):
                        return
                    await self._hang_up()
                    if wait is None:
                        raise call.giving_up(failure) from None
                    await asyncio.sleep(wait)
        except asyncio.CancelledError:
            self._close()
            raise

    async def aclose(self) -> None:
        await asyncio.shield(self._close())

    def _close(self) -> asyncio.Task[None]:
        self._closing = self._closing or self._transport.outlive(self._cancel())
        return self._closing

    async def _cancel(self) -> None:
        call = self._call
        with suppress(self._library.TransportError, RuntimeError, Refused):  # The client may have been closed first.
            if self._sending and not call.task_id:
                call.accepts(await self._sending)
            if call.task_id and not call.has_ended:
                await self._transport.client.send(call.cancel_request())
        await self._hang_up()

    async def _hang_up(self) -> None:
        with suppress(self._library.TransportError, RuntimeError):
            if self._sending:
                await (await self._sending).aclose()


@cache
def _reply_type(library: Any) -> type[_Reply]:
    """Each library takes only a stream of its own class."""
    return type("Reply", (_Reply, library.AsyncByteStream), {})
