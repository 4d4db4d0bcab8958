"""Names of tasks, channels and bubbles, and which partition each falls in. Each is a topic, as is a reply."""

import hashlib
import itertools
import re
import secrets

from redis.crc import key_slot

TASK_ID = re.compile(r"[0-9a-f]{32}")


def topic_of(tenant: str, channel: str | None, msg_id: str | None = None) -> str:
    """Names a channel, or a bubble. Users' text never reaches a key, and a channel's bubbles share its partition."""

    def digest(*parts: str | None) -> str:
        return hashlib.sha256("/".join(part or "" for part in parts).encode()).hexdigest()[:32]

    if msg_id is None:
        return "C" + digest(tenant, channel)
    bubble = digest(tenant, channel, msg_id)
    return "B" + (digest(tenant, channel)[0] + bubble[1:] if channel else bubble)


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
