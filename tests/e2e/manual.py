"""The code blocks of the README and the docs, as they stand there."""

import re

from support import ROOT


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def block(page, language, containing):
    """The one block of a page that has this language and contains this text."""
    found = [text for text in blocks(page, language) if containing in text]
    assert len(found) == 1, f"{page} has {len(found)} {language} blocks with {containing!r}"
    return found[0]


def commands(script):
    """The commands of a script, without blank lines and lines of comment. A line that ends in a pipe goes on."""
    lines = script.replace("|\n", "|").splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")]


def transcript(page):
    """Each command of a page's console blocks, with the lines that the page shows as its output."""
    for entry in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]:
        command, *shown = entry.splitlines()
        yield command, shown
