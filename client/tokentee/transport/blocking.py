"""The transport for a blocking client. asynchronous.py is its twin, and call.py decides for both."""

import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any, Self

from tokentee.transport.call import Broken, Call, Names, Refused, is_pass_through


class Transport:
    def __init__(self, library: Any, client: Any) -> None:
        self._library = library
        self._client = client
        self._names = Names()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._client.close()

    def handle_request(self, request: Any) -> Any:
        if not is_pass_through(request):
            return self._client.send(request, stream=True)
        request.read()
        call = Call(self._library, request, self._names.name(request))
        reply = _reply_type(self._library)(self._library, self._client, call)
        try:
            return reply.begin()
        except KeyboardInterrupt:
            reply.close()
            raise
        finally:
            if call.head is None:
                self._names.note_unanswered(request, call.name)


class _Reply:
    def __init__(self, library: Any, client: Any, call: Call) -> None:
        self._library, self._client, self._call = library, client, call
        self._response: Any = None
        self._is_closed = False

    def begin(self) -> Any:
        call, pieces = self._call, self._pieces()
        first = next(pieces, b"")
        if call.head is None:
            return self._response
        self._rest = chain([first], pieces)
        return self._library.Response(call.head["status"], headers=call.head["headers"], stream=self)

    def __iter__(self) -> Iterator[bytes]:
        return filter(None, self._rest)

    def _pieces(self) -> Generator[bytes]:
        """Yields once the head has come. If the gateway refuses the call, it yields nothing."""
        call = self._call
        while not (call.has_ended or self._is_closed):
            try:
                self._response = response = self._client.send(call.next_request(), stream=True)
                if not call.accepts(response):
                    if call.head is None:
                        return
                    raise Broken(call.refusal(response.read() and response))
                for data in response.iter_bytes():
                    if (pieces := call.feed(data)) or call.head:
                        yield b"".join(pieces)
                if not call.has_ended:
                    raise self._library.RemoteProtocolError("The gateway ended the reply early.")
            except Broken as broken:
                self._response.close()
                raise broken.error from None
            except (self._library.TransportError, self._library.StreamError, Refused) as failure:
                if self._is_closed or call.has_ended:
                    return
                if (wait := call.wait_before_retry()) is None and isinstance(failure, Refused) and call.head is None:
                    return
                if self._response:
                    self._response.close()
                if wait is None:
                    raise call.giving_up(failure) from None
                time.sleep(wait)

    def close(self) -> None:
        self._is_closed, call = True, self._call
        if call.task_id and not call.has_ended:
            with suppress(self._library.TransportError, RuntimeError):  # The client may have been closed first.
                self._client.send(call.cancel_request())
        if self._response:
            self._response.close()


@cache
def _reply_type(library: Any) -> type[_Reply]:
    """Each library takes only a stream of its own class."""
    return type("Reply", (_Reply, library.SyncByteStream), {})
