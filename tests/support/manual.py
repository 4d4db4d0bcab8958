import re

from tests.support.processes import ROOT

CLIENT = ROOT / "gateway/tokentee_gateway/static/client.js"


def blocks(language, page):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(console_block):
    return re.findall(r"^\$ (.*)", console_block, re.MULTILINE)
