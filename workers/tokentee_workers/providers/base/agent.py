"""What the kinds share that stand in front of an app's own agent."""

from typing import Any
from urllib.parse import quote

from tokentee.events import APPROVAL, ToolCallPart, ToolCallPiece
from tokentee.message import runs_as_calls
from tokentee_core.passthrough import Route
from tokentee_core.store.records import Job
from tokentee_workers.providers.base.provider import Provider


def task_headers(task_id: str, job: Job) -> dict[str, str]:
    """No caller's header of these names is passed on, so an agent can trust them."""
    about = job.about
    names = {"X-Msg-Id": about.msg_id, "X-Channel": about.channel, "X-Tenant": job.tenant, "X-User": about.user}
    known = {header: quote(name, errors="replace") for header, name in names.items() if name}
    return {"X-Task-Id": task_id, "X-Step": str(about.step)} | known


def chat_routes(kind: str, channel_field: str, name_field: str = "") -> tuple[Route, ...]:
    return (
        Route("POST", "", kind, stream_field="", streams=True, channel_field=channel_field, name_field=name_field),
        Route("GET", "/{id}/stream", kind, "join"),
        Route("POST", "/{id}/stop", kind, "stop_chat"),
    )


class Agent(Provider):
    """Its protocol does not say who runs a tool. So each is a run, until the answer ends without its outcome."""

    has_side_effects = names_its_ending = True

    @classmethod
    def headers(cls, task_id: str, job: Job) -> dict[str, str]:
        return {"Accept": "text/event-stream"} | task_headers(task_id, job)

    def setup(self) -> None:
        self.not_for_the_caller: set[str] = set()
        """The tools that may lack an outcome, and that the caller must not run all the same."""
        self._is_paused = False

    def ask_for_approval(self, call_id: Any, fields: dict[str, Any]) -> None:
        run = self.runs.get(call_id)
        about_call = {"callId": run.call_id, "name": run.name, "arguments": run.arguments} if run else {}
        self.add_data(APPROVAL, fields | about_call)
        self.not_for_the_caller.add(call_id)
        self._is_paused = True

    def finish(self, reason: str | None) -> None:
        open_runs = {
            run.call_id for key, run in self.runs.items() if not (run.is_finished or key in self.not_for_the_caller)
        }
        if open_runs:
            self.runs = {key: run for key, run in self.runs.items() if run.call_id not in open_runs}
            parts = runs_as_calls(self.snapshot().parts, open_runs)
            calls = enumerate(part for part in parts if type(part) is ToolCallPart)
            self.calls = {at: ToolCallPiece(at, call.call_id, call.name, call.arguments) for at, call in calls}
            self.replace_parts(parts)
        self.completed("paused" if self._is_paused else "tool_calls" if self.calls else reason)
