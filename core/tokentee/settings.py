"""Typed settings, read from flags, then TOKENTEE_* variables, then .env, then tokentee.toml."""

import difflib
import io
import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

import msgspec
from dotenv.parser import parse_stream
from msgspec import Meta, Struct

from tokentee.errors import SettingsError
from tokentee.upstream import Seconds, Upstream

Count = Annotated[int, Meta(ge=1)]
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
"""Of a tenant or an upstream."""
KEYLESS_TENANT = "default"
MIB = 1 << 20


class Webhook(Struct, forbid_unknown_fields=True):
    url: str
    secret: str | None = None
    secret_env: str | None = None


class Settings(Struct, forbid_unknown_fields=True, kw_only=True):
    """docs/configuration.md explains each."""

    redis_url: str | None = None
    data_dir: str = ".tokentee"
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    upstreams: dict[str, Upstream] = {}
    webhooks: dict[str, Webhook] = {}

    api_keys: list[str] = []
    no_auth: bool = False
    allowed_origins: list[str] = []
    allowed_hosts: list[str] = []
    metrics_key: str | None = None

    url: str = "http://127.0.0.1:8000"
    api_key: str | None = None

    worker_concurrency: Count = 1000
    max_attempts: Count = 3
    lease: Seconds = 6
    orphan_timeout: Seconds = 30
    queue_timeout: Seconds = 600
    drain_timeout: Seconds = 25

    heartbeat: Seconds = 15
    frozen_timeout: Seconds = 30
    body_timeout: Seconds = 30
    stock_cancel_if_unwatched_for: Annotated[float, Meta(ge=0, le=86400)] = 10

    log_retention: Seconds = 900
    task_retention: Seconds = 86400

    max_body_bytes: Count = 32 * MIB
    max_event_bytes: Count = 16 * MIB
    max_answer_bytes: Count = 64 * MIB
    max_queue: Count = 200_000
    max_unfinished_per_tenant: Count = 50_000
    max_unfinished_per_token: Count = 100
    max_early_cancels_per_tenant: Count = 100_000
    max_early_cancels_per_token: Count = 1_000
    max_viewers_per_tenant: Count = 100_000
    max_viewers_per_token: Count = 20_000


_PREFIX = "TOKENTEE_"
_TYPES = {field.name: field.type for field in msgspec.structs.fields(Settings)}
_TABLES: dict[str, type[Struct]] = {"upstreams": Upstream, "webhooks": Webhook}
_FIELDS = {
    section: {field.name: field.type for field in msgspec.structs.fields(table) if field.name != "name"}
    for section, table in _TABLES.items()
}
# Variables such as TOKENTEE_UPSTREAM_URL set one field of the table named `default`.
_TABLE_VARIABLES = {f"{section[:-1]}_{name}": (section, name) for section in _TABLES for name in _FIELDS[section]}
_SECRET_SOURCES = {"upstreams": ("key", "key_env", "key_file"), "webhooks": ("secret", "secret_env")}


def load_settings(config: Path | None = None, **flags: object) -> Settings:
    """Reads every source. Flags that are None were not given."""
    from_dotenv = _read_dotenv()
    given = {name: text for name, text in os.environ.items() if text.strip()}
    values = _from_file(config)
    _add_variables(values, from_dotenv, given)
    # key_env, secret_env and HTTPS_PROXY are looked up later, by the workers that need them.
    os.environ.update({name: text for name, text in from_dotenv.items() if name not in given})
    for name, value in flags.items():
        if value is not None and name in _TABLE_VARIABLES:
            _set_default_table(values, name, value, "--" + name.replace("_", "-"))
        elif value is not None:
            values[name] = _convert(value, _TYPES[name], "--" + name.replace("_", "-"))
    for section, table in _TABLES.items():
        values[section] = {name: _table(section, name, fields, table) for name, fields in values[section].items()}
    return Settings(**values)


def _read_dotenv() -> dict[str, str]:
    path = Path(".env")
    try:
        text = path.read_text("utf-8-sig") if path.is_file() else ""  # A virtual environment may have that name.
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"Cannot read .env, which must be UTF-8: {error}") from None
    variables = {}
    for line in parse_stream(io.StringIO(text)):
        if line.error or (line.key and line.value is None) or "\0" in line.original.string:
            said = line.original.string
            number = line.original.line + said[: len(said) - len(said.lstrip())].count("\n")
            raise SettingsError(f"Cannot read line {number} of .env. Write it as NAME=value, in UTF-8.")
        if line.key and line.value:
            variables[line.key] = line.value
    return variables


def _from_file(config: Path | None) -> dict[str, Any]:
    values: dict[str, Any] = {section: {} for section in _TABLES}
    path = config or Path("tokentee.toml")
    if config is None and not path.exists():
        return values
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"Cannot read {path}, which must be TOML in UTF-8: {error}") from None
    for name, value in document.items():
        if name not in _TYPES:
            raise _unknown(f"{name} in {path}", name, _TYPES)
        if name in _TABLES and isinstance(value, dict) and not all(isinstance(item, dict) for item in value.values()):
            raise SettingsError(f"Invalid setting {name} in {path}: give each a table of its own, as in [{name}.NAME].")
        kind = dict[str, dict[str, Any]] if name in _TABLES else _TYPES[name]
        values[name] = _convert(value, kind, f"{name} in {path}")
    return values


def _add_variables(values: dict[str, Any], *sources: dict[str, str]) -> None:
    """Later sources win. Compose passes a variable that is not set as an empty one, so those are skipped."""
    unknown = []
    for variable, text in (item for source in sources for item in source.items()):
        if not variable.upper().startswith(_PREFIX) or not (text := text.strip()):
            continue
        name = variable[len(_PREFIX) :].lower()
        if name in _TABLE_VARIABLES:
            _set_default_table(values, name, text, variable)
        elif name in _TYPES and name not in _TABLES:
            values[name] = _from_text(text, _TYPES[name], variable)
        else:
            unknown.append(variable)
    tables = [fields for section in _TABLES for fields in values[section].values()]
    holding_secrets = [fields.get(name) for fields in tables for name in ("key_env", "secret_env")]
    for variable in unknown:
        if variable not in holding_secrets:
            known = [_PREFIX + name.upper() for name in (*_TYPES, *_TABLE_VARIABLES) if name not in _TABLES]
            raise _unknown(variable, variable.upper(), known)


def _from_text(text: object, kind: Any, where: str) -> Any:
    if isinstance(text, str) and get_origin(kind) is list:
        return _convert([item.strip() for item in text.split(",") if item.strip()], kind, where)
    if isinstance(text, str) and get_origin(kind) is dict:
        try:
            return msgspec.json.decode(text, type=kind)
        except msgspec.DecodeError as error:
            raise SettingsError(f"Invalid setting {where}, which must be a JSON object: {error}") from None
    return _convert(text, kind, where)


def _set_default_table(values: dict[str, Any], name: str, value: object, where: str) -> None:
    section, field = _TABLE_VARIABLES[name]
    fields = values[section].setdefault("default", {})
    if field in _SECRET_SOURCES[section]:  # It replaces the secret of a weaker source, however that one gave it.
        for other in _SECRET_SOURCES[section]:
            fields.pop(other, None)
    fields[field] = _from_text(value, _FIELDS[section][field], where)


def _table(section: str, name: str, fields: dict[str, Any], table: type[Struct]) -> Any:
    where = f"[{section}.{name}]"
    if name == "default":
        where += f" (or {_PREFIX}{section[:-1].upper()}_*)"
    if not NAME.fullmatch(name):
        raise SettingsError(f"Invalid name {where}: use up to 64 letters, digits, dots, dashes and underscores.")
    for field in fields:
        if field not in _FIELDS[section]:
            # In TOML, everything below a table's header belongs to that table.
            hint = " If it is meant for the whole of tokentee, move it above the first [table]." * (field in _TYPES)
            raise _unknown(f"{field} in {where}", field, _FIELDS[section], hint)
    return _convert(fields | ({"name": name} if table is Upstream else {}), table, where)


def _convert(value: object, kind: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(f"Invalid setting {where}: {error}") from None


def _unknown(where: str, name: str, known: Iterable[str], hint: str = "") -> SettingsError:
    by_lower = {other.lower(): other for other in known}
    close = "".join(
        f" Did you mean {by_lower[match]}?" for match in difflib.get_close_matches(name.lower(), by_lower, 1)
    )
    return SettingsError(f"Unknown setting {where}.{close}{hint}")
