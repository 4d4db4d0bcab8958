"""Commands that use a gateway: ask, publish, watch, cancel, status, usage and delete."""

from pathlib import Path
from typing import Annotated, Any

import typer

lazy from tokentee_cli.terminal import asking, publishing, questions, reports, session, watching

commands = typer.Typer()

Url = Annotated[str | None, typer.Option(help="The gateway.", show_default="TOKENTEE_URL or http://127.0.0.1:8000")]
Config = Annotated[Path | None, typer.Option(help="Settings file.", show_default="tokentee.toml")]
TaskId = Annotated[str | None, typer.Argument(help="A task.", show_default=False)]
NoStream = Annotated[bool, typer.Option("--no-stream", help="Print the answer once it is finished.")]


@commands.command()
def ask(
    prompt: Annotated[
        list[str] | None, typer.Argument(help="The prompt. A - stands for standard input, which is also the default.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", "-m", help="The model, unless the upstream names one.")
    ] = None,
    system: Annotated[str | None, typer.Option("--system", "-s", help="A system prompt.")] = None,
    upstream: Annotated[str, typer.Option("--upstream", "-u", help="The upstream's name.")] = "default",
    request: Annotated[
        str | None, typer.Option(help="A JSON object: fields to set in the request or, with no prompt, all of it.")
    ] = None,
    param: Annotated[list[str] | None, typer.Option(help="NAME=VALUE for a placeholder in the upstream's URL.")] = None,
    channel: Annotated[str | None, typer.Option(help="Put the task in this channel.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the taskId and leave the task running.")] = False,
    no_stream: NoStream = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the task as JSON.")] = False,
    url: Url = None,
    config: Config = None,
) -> None:
    """Ask an upstream and print its answer. Ctrl-C cancels the task."""

    def main(clients: session.Clients) -> int:
        question = questions.read_question(prompt or [], model, system, request, param or [])
        return asking.ask(clients, question, upstream, channel, detach=detach, stream=not no_stream, as_json=as_json)

    session.run(config, url, main)


@commands.command()
def publish(
    channel: Annotated[str | None, typer.Option(help="Put the task in this channel.")] = None,
    msg_id: Annotated[str | None, typer.Option(help="The task's bubble.")] = None,
    url: Url = None,
    config: Config = None,
) -> None:
    """Make standard input a task, and copy it to standard output. A cancel ends the command."""
    session.run(config, url, lambda clients: publishing.publish(clients, channel, msg_id))


@commands.command()
def watch(
    task_id: TaskId = None,
    channel: Annotated[str | None, typer.Option(help="Watch all the tasks of this channel, without end.")] = None,
    msg_id: Annotated[str | None, typer.Option(help="With --channel: only this bubble.")] = None,
    no_stream: NoStream = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
    url: Url = None,
    config: Config = None,
) -> None:
    """Print a task or a channel from its start, and follow it. Ctrl-C leaves the tasks running."""
    if task_id is not None and channel is None and msg_id is None:
        session.run(config, url, lambda at: watching.watch_task(at, task_id, stream=not no_stream, as_json=as_json))
    if channel is not None and task_id is None and not no_stream:
        session.run(config, url, lambda at: watching.watch_channel(at, channel, msg_id, as_json=as_json))
    raise typer.BadParameter(
        "Give either a taskId (which may have --no-stream) or --channel (which may have --msg-id)."
    )


@commands.command()
def cancel(
    task_id: TaskId = None,
    channel: Annotated[str | None, typer.Option(help="The channel of the bubble to cancel.")] = None,
    msg_id: Annotated[str | None, typer.Option(help="The bubble to cancel, with all its steps.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each task as a line of JSON.")] = False,
    url: Url = None,
    config: Config = None,
) -> None:
    """Cancel a task or a bubble, and close its call to the upstream."""
    if task_id is not None and channel is None and msg_id is None:
        session.run(config, url, lambda at: reports.list_ended([at.quick.cancel(task_id)], as_json))
    if task_id is None and channel is not None and msg_id is not None:
        session.run(config, url, lambda at: reports.list_ended(at.quick.cancel_message(channel, msg_id), as_json))
    raise typer.BadParameter("Give either a taskId, or --channel and --msg-id.")


@commands.command()
def status(
    task_id: TaskId = None,
    with_status: Annotated[str | None, typer.Option("--status", help="List the tasks with this status.")] = None,
    channel: Annotated[str | None, typer.Option(help="List this channel's tasks.")] = None,
    msg_id: Annotated[str | None, typer.Option(help="List the tasks with this msgId.")] = None,
    user: Annotated[str | None, typer.Option(help="List this user's tasks, and show their usage.")] = None,
    upstream: Annotated[str | None, typer.Option(help="List this upstream's tasks.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most tasks that a search lists.")] = 50,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    url: Url = None,
    config: Config = None,
) -> None:
    """Show the workers, queues and recent tasks, one task, or the stored tasks that match."""
    filters: Any = {"status": with_status, "channel": channel, "msg_id": msg_id, "user": user, "upstream": upstream}
    if any(value is not None for value in filters.values()):
        if task_id is not None:
            raise typer.BadParameter("Give either a taskId, or what to search by.")
        session.run(config, url, lambda at: reports.show_matches(at.quick, filters, limit, as_json))
    if task_id is not None:
        session.run(config, url, lambda at: reports.show_task(at.quick.get(task_id), as_json))
    session.run(config, url, lambda at: reports.show_activity(at.quick, as_json))


@commands.command()
def usage(
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    days: Annotated[int, typer.Option(help="How many, counting back from today in UTC.")] = 31,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    url: Url = None,
    config: Config = None,
) -> None:
    """Show requests and tokens by day and upstream."""
    session.run(config, url, lambda at: reports.show_usage(at.quick.usage(user=user, days=days), as_json))


@commands.command()
def delete(
    task_id: TaskId = None,
    channel: Annotated[str | None, typer.Option(help="All the tasks of this channel.")] = None,
    user: Annotated[str | None, typer.Option(help="All the tasks and the usage of this user.")] = None,
    url: Url = None,
    config: Config = None,
) -> None:
    """Cancel and erase a task, a channel or a user."""
    if [task_id, channel, user].count(None) != 2:
        raise typer.BadParameter("Give one of a taskId, --channel and --user.")
    session.run(config, url, lambda at: reports.delete(at, task_id, channel, user))
