"""Why a call to an upstream failed."""

import aiohttp


class Failure(Exception):
    """`transient` allows a retry, if there has been no output. `refused` says that the upstream surely did nothing."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        status: int | None = None,
        transient: bool = False,
        refused: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.status = status
        self.transient = transient
        self.refused = refused
        self.retry_after = retry_after


def cut_short() -> Failure:
    return Failure("upstream_cut", "The upstream's stream ended before the answer was complete.", transient=True)


def from_connection(error: Exception) -> Failure:
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        message = f"Cannot connect to the upstream ({type(error).__name__}). Check its URL, and that it is running."
        return Failure("upstream_unreachable", message, transient=True, refused=True)
    return cut_short()
