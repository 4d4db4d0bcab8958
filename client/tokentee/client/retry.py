"""Which failures are worth another try, and when."""

import asyncio
import logging
import random
import time

import aiohttp

from tokentee.errors import ApiError

log = logging.getLogger("tokentee.client")

FAILURES = (ApiError, aiohttp.ClientError, TimeoutError)
FIRST_DELAY = 0.25
LONGEST_DELAY = 5.0
_PASSING = {408, 429, 500, 502, 503, 504}


class Unreachable(ApiError):
    """No answer came from the gateway. The call may or may not have taken effect."""

    def __init__(self, url: str, cause: Exception) -> None:
        message = f"Cannot reach the gateway at {url} ({str(cause) or 'no answer in time'})."
        super().__init__(503, "unreachable", f"{message} Check that it runs, and TOKENTEE_URL.")


def as_api_error(url: str, failure: Exception) -> ApiError:
    return failure if isinstance(failure, ApiError) else Unreachable(url, failure)


def is_passing(failure: Exception) -> bool:
    if isinstance(failure, ApiError):
        return failure.status in _PASSING
    return not isinstance(failure, aiohttp.ClientSSLError)


class Retry:
    """Paces the tries of one call or stream."""

    def __init__(self, url: str, seconds: float) -> None:
        self._url = url
        self._seconds = seconds
        self._delay = FIRST_DELAY
        self._deadline: float | None = None

    def connected(self) -> None:
        """The next failure starts a new outage."""
        self._deadline = None

    def progressed(self) -> None:
        """Shortens the wait again. Connecting alone does not, since a proxy may cut every stream at once."""
        self._delay = FIRST_DELAY

    async def pause(self, at_least: float = 0) -> None:
        delay, self._delay = self._delay, min(self._delay * 2, LONGEST_DELAY)
        await asyncio.sleep(at_least + random.uniform(delay / 4, delay))

    async def after(self, failure: Exception) -> None:
        """Waits for the next try, or raises if there will be none."""
        error = as_api_error(self._url, failure)
        now, asked = time.monotonic(), error.retry_after or 0
        if self._deadline is None:
            self._deadline = now + self._seconds
        if not is_passing(failure) or now + asked >= self._deadline:
            raise error
        log.info("trying again: %s", error)
        await self.pause(asked)
