"""Why a call to an upstream failed: stable codes for the many ways in which providers say it."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

_CODES = {
    401: "upstream_auth",
    402: "upstream_quota",
    403: "upstream_auth",
    404: "upstream_not_found",
    429: "upstream_rate_limited",
}
# An error inside a stream has a name, and often no status. These are the statuses that the names go with.
_STATUS_OF_NAME = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "api_error": 500,
    "server_error": 500,
    "server_is_overloaded": 503,
    "timeout_error": 504,
    "overloaded_error": 529,
}
# Most of these come as a 429, but waiting does not help.
_QUOTA_CODES = {
    *("insufficient_quota", "credit_balance_exhausted", "organization_usage_limit_exceeded"),  # OpenAI
    *("organization_spend_limit_exceeded", "project_spend_limit_exceeded"),
    "enforced_spend_limit_reached",  # Anthropic
}
_QUOTA_WORDS = re.compile(r"credit balance is too low|reached your (specified )?(workspace )?API usage limits")
_THROTTLE_WORDS = re.compile(r"#token-limit|(?<!free )allocated quota exceeded|per minute|\b[RT]PM\b", re.IGNORECASE)
"""Qwen reports its limit on tokens per minute as insufficient_quota."""
_OUTAGES = ("upstream_unreachable", "upstream_rate_limited", "upstream_quota")
_TITLE = re.compile(r"<title[^>]{0,200}>([^<]{1,200})<", re.IGNORECASE)
_STATUS = re.compile(r"[45]\d\d", re.ASCII)
_DAILY_QUOTA = re.compile(rb'"quotaId":"[^"]{0,200}PerDay')
_SECONDS = re.compile(r"\d{1,9}(\.\d+)?", re.ASCII)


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
        upstream_code: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.status = status
        self.transient = transient
        self.refused = refused
        self.retry_after = retry_after
        self.upstream_code = upstream_code or None
        self.reply: tuple[dict[str, str], bytes] | None = None
        """The headers and the body that came with an error's status."""

    @property
    def is_outage(self) -> bool:
        """Whether the upstream is down, overloaded or used up, so that another may well take the same request."""
        return self.transient or self.code in _OUTAGES or (self.status or 0) >= 500

    def blame_quota(self) -> None:
        self.code, self.transient = "upstream_quota", False


class ConnectionFailure(Failure):
    """The reply ended early. An answer that was complete by then stands."""


class Silence(Failure):
    """The upstream gave no output for its silence_timeout. It is not called again, but a fallback is."""

    is_outage = True


def cannot_go_on() -> Failure:
    return Failure("upstream_error", "The upstream's reply does not fit the answer that it was to go on from.")


def cut_short() -> Failure:
    message = "The upstream's stream ended before the answer was complete."
    return ConnectionFailure("upstream_cut", message, transient=True)


def malformed(cause: str) -> Failure:
    return Failure("upstream_malformed", f"The upstream sent {cause}. Check its url and kind.")


def from_stream(error: Any) -> Failure:
    """Classifies an error that follows a 200. `error` is its JSON, or text."""
    fields = _fields(error)
    status = next(
        (int(fields[name]) for name in ("status_code", "status", "code") if _is_status(fields.get(name))), None
    )
    named = (_STATUS_OF_NAME.get(str(fields.get(name))) for name in ("code", "type"))
    failure = _classify(status or next(filter(None, named), 0), fields, "The upstream reported an error")
    failure.status = status
    return failure


def from_status(status: int, headers: Mapping[str, str], body: str) -> Failure:
    fields = _fields(body)
    if 300 <= status < 400:
        fields = {"message": "a redirect, which is never followed. Set url to where it leads."}
    failure = _classify(status, fields, f"The upstream answered {status}")
    failure.status, failure.refused = status, status == 429
    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        failure.transient = advice == "true"
    failure.retry_after = _retry_after(headers) or failure.retry_after
    return failure


def html_page(page: str) -> str:
    title = _TITLE.search(page)
    return f'an HTML page titled "{title[1].strip()}"' if title else "an HTML page"


def _fields(error: Any) -> dict[str, Any]:
    if isinstance(error, str):
        if error.lstrip().startswith("<"):
            return {"message": html_page(error)}
        with suppress(msgspec.DecodeError, RecursionError):
            error = msgspec.json.decode(error)
    if isinstance(error, list) and len(error) == 1:  # Google's servers wrap an error in a list, under any kind.
        error = error[0]
    if not isinstance(error, dict):
        return {"message": error}
    inner = error.get("error")
    return error | inner if isinstance(inner, dict) else {"message": inner} | error


def _classify(status: int, fields: dict[str, Any], opening: str) -> Failure:
    said = fields.get("message") or fields.get("detail") or {name: value for name, value in fields.items() if value}
    text = said if isinstance(said, str) else msgspec.json.encode(said).decode()
    message = f"{opening}: {text.strip()}" if said else f"{opening}."
    transient = status in (408, 409, 429) or status >= 500
    code = _CODES.get(status, "upstream_rejected" if status >= 400 and not transient else "upstream_error")
    details = fields.get("details")
    names = [details.get("error_code") if isinstance(details, dict) else None]
    names += [fields.get(name) for name in ("upstreamCode", "code", "status", "type")]
    names = [
        str(name) for name in names if type(name) in (str, int) and name not in ("", "error") and not _is_status(name)
    ]
    failure = Failure(code, message, transient=transient, upstream_code=next(iter(names), None))
    failure.retry_after = _retry_delay(details)
    if "insufficient_quota" in names and _THROTTLE_WORDS.search(text):
        failure.code, failure.transient = "upstream_rate_limited", True
    elif _QUOTA_CODES.intersection(names) or _QUOTA_WORDS.search(text) or _is_daily_quota(details):
        failure.blame_quota()
    return failure


def _is_status(value: Any) -> bool:
    return bool(_STATUS.fullmatch(str(value))) if type(value) in (str, int) else False


def _is_daily_quota(details: Any) -> bool:
    """Google's servers name the quota, and give a short retryDelay even for one that is counted by the day."""
    return isinstance(details, list) and bool(_DAILY_QUOTA.search(msgspec.json.encode(details)))


def _retry_delay(details: Any) -> float | None:
    """Google's servers send this in place of Retry-After, under any kind."""
    for detail in details if isinstance(details, list) else ():
        if isinstance(detail, dict) and (seconds := _SECONDS.match(str(detail.get("retryDelay")))):
            return float(seconds[0])
    return None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    if _SECONDS.fullmatch(millis := headers.get("retry-after-ms", "")):
        return float(millis) / 1000
    if _SECONDS.fullmatch(value := headers.get("retry-after", "")):
        return float(value)
    try:
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    except ValueError, OverflowError:
        return None
