"""The receiving end of a webhook."""

from collections.abc import Mapping

import msgspec
import standardwebhooks

from tokentee.message import Task


class InvalidWebhook(Exception):
    """The request was not signed with this secret in the last five minutes."""


def verify_webhook(secret: str, headers: Mapping[str, str], body: bytes) -> Task:
    """The finished task that a webhook carries. `body` is the request's bytes as they came."""
    verifier = standardwebhooks.Webhook(secret)
    try:
        verifier.verify(body, dict(headers), json_parse=False)
    except standardwebhooks.WebhookVerificationError as error:
        raise InvalidWebhook(f"This webhook is not from tokentee, or is stale: {error}.") from None
    return msgspec.json.decode(body, type=Task)
