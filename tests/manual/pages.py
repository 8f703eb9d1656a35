"""What the README, the manual and the benchmark pages show."""

import re

from tests.support.paths import CHECKOUT

PAGES = {path.name: path for path in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")))}
PAGES |= {f"benchmarks/{path.name}": path for path in sorted(CHECKOUT.glob("benchmarks/*.md"))}
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [text for kind, text in _FENCED.findall(PAGES[page].read_text()) if kind == language]


def prose(page):
    return _FENCED.sub("", PAGES[page].read_text())


def shell_lines(page):
    """Without comments."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return list(filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)))


def anchors(path):
    headings = re.findall(r"^#+ (.*)", _FENCED.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}
