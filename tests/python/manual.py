"""The code blocks of the README and the docs."""

import re
import textwrap

from paths import ROOT

PAGES = sorted(
    str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
)
FENCED = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def fenced(page, language):
    return [code for kind, code in FENCED.findall((ROOT / page).read_text()) if kind == language]


def indented_lines(page):
    """With continued lines joined, and without comments."""
    text = FENCED.sub("", (ROOT / page).read_text())
    blocks = re.findall(r"(?<=\n\n)(?: {4}.*\n)+", text)
    lines = "".join(map(textwrap.dedent, blocks)).replace("\\\n", " ").splitlines()
    return [re.sub(r" +# .*", "", line) for line in lines]
