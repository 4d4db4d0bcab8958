"""Turns Markdown into trees, from which the console builds its elements, so that it never handles HTML.

This runs in an interpreter of its own, so it may import only pure Python.
"""

import json
import re
from typing import Any

lazy from markdown_it import MarkdownIt
lazy from markdown_it.token import Token

OPEN_BLOCKS = 2
"""More text can change the last block, and can turn it into a part of the one before, such as a list."""

_LINK = re.compile(r"(https?://|mailto:)", re.IGNORECASE)

type Tree = list[Any]
"""A tag, its attributes, and then its children, which are trees or text."""


def parse_all(texts: list[str]) -> bytes:
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    return json.dumps([_parse(parser, text) for text in texts], separators=(",", ":")).encode()


def _parse(parser: MarkdownIt, text: str) -> dict[str, Any]:
    tokens = parser.parse(text)
    starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
    closed = max(0, len(starts) - OPEN_BLOCKS)
    return {"blocks": _trees(tokens), "closedBlocks": closed, "closedLines": starts[closed] if closed else 0}


def _trees(tokens: list[Token]) -> list[Tree | str]:
    open_trees: list[Tree] = [[]]
    for token in tokens:
        if token.hidden:  # The paragraphs of a tight list.
            continue
        if token.nesting > 0:
            open_trees[-1].append(tree := [token.tag, _attributes(token)])
            open_trees.append(tree)
        elif token.nesting < 0:
            open_trees.pop()
        else:
            open_trees[-1] += _leaves(token)
    return open_trees[0]


def _attributes(token: Token) -> dict[str, Any]:
    found = {"start": token.attrs.get("start"), "align": str(token.attrs.get("style", "")).partition(":")[2]}
    address = str(token.attrs.get("href") or token.attrs.get("src", ""))
    return {name: value for name, value in (found | {"href": _LINK.match(address) and address}).items() if value}


def _leaves(token: Token) -> list[Tree | str]:
    match token.type:
        case "inline":
            return _trees(token.children or [])
        case "fence" | "code_block":
            return [["pre", {}, ["code", {}, token.content.removesuffix("\n")]]]
        case "code_inline":
            return [["code", {}, token.content]]
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "hr":
            return [["hr", {}]]
        case "image":  # Showing it would be a request to a host that the model has chosen.
            return [["a", _attributes(token), f"Image: {token.content or token.attrs['src']}"]]
    return [token.content] if token.content else []
