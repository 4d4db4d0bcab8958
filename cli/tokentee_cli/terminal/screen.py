"""Every byte that the commands print. Control characters are made visible, also in a pipe, which may end in `tee`."""

import re
import sys
from collections.abc import Sequence

from tokentee_core.entries import to_json

_PICTURES = {code: chr(0x2400 + code) for code in range(32)} | {127: "␡"} | dict.fromkeys(range(128, 160), "\ufffd")
_IN_TEXT = {code: picture for code, picture in _PICTURES.items() if chr(code) not in "\n\t\r"}
_UNESCAPED_IN_JSON = re.compile(r"[\x7f-\x9f]")


def write(text: str) -> None:
    if sys.stdout.isatty():
        text = text.replace("\r", "")  # It would let text overwrite its line.
    sys.stdout.buffer.write(text.translate(_IN_TEXT).encode())
    sys.stdout.buffer.flush()


def write_json(value: object) -> None:
    write(_UNESCAPED_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", to_json(value).decode()) + "\n")


def one_line(text: str) -> str:
    return " ".join(text.split()).translate(_PICTURES)


def note(message: str) -> None:
    print(f"tokentee: {one_line(message)}", file=sys.stderr)


def write_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [["-" if cell is None else one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    write("".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() + "\n" for row in cells))
