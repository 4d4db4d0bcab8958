import re

from tests.support.processes import ROOT

CLIENT = ROOT / "gateway/tokentee_gateway/static/client.js"


def blocks(language, page):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
