"""Errors that reach a user. Each message names the cause and the way out."""

from collections.abc import Mapping


class ApiError(Exception):
    """Answered as `{"error": {"code", "message"}}`."""

    def __init__(self, status: int, code: str, message: str, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.retry_after = retry_after
        self.headers: Mapping[str, str] | None = None


class Unavailable(ApiError):
    """Redis cannot serve just now. The call may or may not have taken effect."""

    def __init__(self, cause: str) -> None:
        super().__init__(503, "redis_unavailable", f"Redis is unavailable ({cause}). Try again shortly.", 1)


class SettingsError(Exception):
    """Stops start-up."""


def task_not_found() -> ApiError:
    return ApiError(404, "task_not_found", "There is no such task. It may have expired or been deleted.")


def invalid(message: str) -> ApiError:
    return ApiError(422, "invalid_request", message)
