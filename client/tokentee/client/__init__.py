"""The Python client. docs/python-client.md is its manual."""

from tokentee.client.asynchronous import AsyncClient
from tokentee.client.blocking import Client
from tokentee.client.bubbles import Bubble, Bubbles
from tokentee.client.events import (
    Data,
    Delta,
    Done,
    Event,
    Queued,
    Reasoning,
    Snapshot,
    Source,
    Start,
    ToolCallPiece,
    ToolRun,
    Waiting,
)
from tokentee.client.publishing.answer import Answer, Stopped
from tokentee.client.publishing.blocking import BlockingAnswer
from tokentee.client.replies import Activity, TaskSummary, Token
from tokentee.client.retry import Unreachable
from tokentee.client.webhooks import InvalidWebhook, verify_webhook
from tokentee.errors import ApiError
from tokentee.message import Task
from tokentee.usage import DailyUsage, Limits

__all__ = [
    "Activity",
    "Answer",
    "ApiError",
    "AsyncClient",
    "BlockingAnswer",
    "Bubble",
    "Bubbles",
    "Client",
    "DailyUsage",
    "Data",
    "Delta",
    "Done",
    "Event",
    "InvalidWebhook",
    "Limits",
    "Queued",
    "Reasoning",
    "Snapshot",
    "Source",
    "Start",
    "Stopped",
    "Task",
    "TaskSummary",
    "Token",
    "ToolCallPiece",
    "ToolRun",
    "Unreachable",
    "Waiting",
    "verify_webhook",
]
