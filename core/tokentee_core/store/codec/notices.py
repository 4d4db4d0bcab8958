"""What scripts tell processes."""

from collections.abc import Iterator

from tokentee_core.store.records import (
    Entry,
)

Notice = list[bytes]
"""What one script told one process. Read it with `entries_in` on a gateway, and with `orders_in` on a worker."""

NEW_TASK = b"n"
"""The head of an entry that comes before a new task's first event. Its body is the msgId as JSON."""


def split_notice(message: bytes) -> tuple[int, Notice]:
    """Returns its number too."""
    words = message.split(b"\t")
    return int(words.pop(0)), words


def entries_in(notice: Notice) -> Iterator[tuple[bytes, Entry]]:
    """Each comes with the topic under which the gateway watches it, which is empty if that is the task itself."""
    word = iter(notice)
    return zip(word, zip(word, word, word, word, strict=False), strict=False)


def orders_in(notice: Notice) -> tuple[bool, bool, list[bytes]]:
    """Whether there are tasks to claim, whether a line has permits free, and the fences that have been revoked."""
    return b"claim" in notice, b"line" in notice, [word for word in notice if word.isdigit()]
