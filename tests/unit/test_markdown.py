import json

from hypothesis import given
from hypothesis import strategies as st

from tokentee_gateway.console.trees import parse_all

PIECES = [
    "a",
    " ",
    "\n",
    "\n\n",
    "- ",
    "1. ",
    "1",
    ".",
    "> ",
    "# ",
    "```",
    "    ",
    "|a|b|\n",
    "|-|-|\n",
    "===",
    "*",
    "`",
]


def parsed(text):
    return json.loads(parse_all([text]))[0]


@given(*[st.lists(st.sampled_from(PIECES), min_size=least, max_size=40).map("".join) for least in (15, 0)])
def test_closed_blocks_and_the_rest_make_the_whole_whatever_is_appended(text, more):
    first = parsed(text)
    rest = "".join((text + more).splitlines(keepends=True)[first["closedLines"] :])

    assert first["blocks"][: first["closedBlocks"]] + parsed(rest)["blocks"] == parsed(text + more)["blocks"]
