"""Names of tasks, channels and bubbles, and which partition each falls in. Each is a topic, as is a reply."""

import hashlib
import itertools
import re
import secrets

from redis.crc import key_slot

TASK_ID = re.compile(r"[0-9a-f]{32}")


def _digest(*parts: str | None) -> str:
    return hashlib.sha256("/".join(part or "" for part in parts).encode()).hexdigest()[:32]


def topic_of(tenant: str, channel: str | None, msg_id: str | None = None) -> str:
    """Names a channel, or a bubble. Users' text never reaches a key, and a channel's bubbles share its partition."""
    if msg_id is None:
        return "C" + _digest(tenant, channel)
    bubble = _digest(tenant, channel, msg_id)
    return "B" + (_digest(tenant, channel)[0] + bubble[1:] if channel else bubble)


def user_topic(tenant: str, user: str) -> str:
    """A user's tasks may be in any partition."""
    return "U" + _digest(tenant, user)


def tenant_account(tenant: str) -> str:
    return "T" + tenant


def payer_of(tenant: str, user: str | None, token_channel: str | None) -> str | None:
    """The account within a tenant that a task counts against."""
    return user_topic(tenant, user) if user else token_channel and topic_of(tenant, token_channel)


def home_of(name: str) -> str:
    """It picks the partition that has a tenant's quotas or an upstream's line, as in lua/lib/updates.lua."""
    return hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest()


def digit_of(topic: str) -> str:
    """The hex digit that picks its partition."""
    return topic[0] if is_task(topic) else topic[1]


def is_task(topic: str) -> bool:
    return topic[0] not in "BCPR"


def reply_topic(task_id: str) -> str:
    return "R" + task_id


def end_topic(task_id: str) -> str:
    """Its one entry tells a publisher that the task has ended."""
    return "P" + task_id


def new_task_id(beside: str | None) -> str:
    """The task falls in the same partition as the topic `beside`."""
    random = secrets.token_hex(16)
    return digit_of(beside) + random[1:] if beside else random


def hash_tags(count: int) -> list[str]:
    """Hash tags whose slots lie in equal parts of the range, so that a Cluster's nodes get equal shares."""
    return [
        next(str(n) for n in itertools.count() if key_slot(b"%d" % n) * count // 16384 == part) for part in range(count)
    ]
