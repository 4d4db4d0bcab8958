"""Commands that use a gateway: ask, publish, watch, cancel and status."""

from pathlib import Path
from typing import Annotated

import typer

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
    from tokentee_cli.terminal import asking, questions, session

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
    from tokentee_cli.terminal import publishing, session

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
    from tokentee_cli.terminal import session, watching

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
    from tokentee_cli.terminal import reports, session

    if task_id is not None and channel is None and msg_id is None:
        session.run(config, url, lambda at: reports.list_ended([at.quick.cancel(task_id)], as_json))
    if task_id is None and channel is not None and msg_id is not None:
        session.run(config, url, lambda at: reports.list_ended(at.quick.cancel_message(channel, msg_id), as_json))
    raise typer.BadParameter("Give either a taskId, or --channel and --msg-id.")


@commands.command()
def status(
    task_id: TaskId = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    url: Url = None,
    config: Config = None,
) -> None:
    """Show the workers, queues and recent tasks, or one task."""
    from tokentee_cli.terminal import reports, session

    if task_id is not None:
        session.run(config, url, lambda at: reports.show_task(at.quick.get(task_id), as_json))
    session.run(config, url, lambda at: reports.show_activity(at.quick, as_json))
