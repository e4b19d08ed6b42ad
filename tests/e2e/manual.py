"""The code blocks of the README and the docs, as they stand there."""

import re
import textwrap

from support import ROOT


def blocks(page, language):
    return blocks_in((ROOT / page).read_text(), language)


def blocks_in(text, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(code) for code in found]  # a block in a list is indented


def block(page, language, containing):
    """The one block of a page that has this language and contains this text."""
    found = [text for text in blocks(page, language) if containing in text]
    assert len(found) == 1, f"{page} has {len(found)} {language} blocks with {containing!r}"
    return found[0]


def commands(script):
    """The commands of a script, without blank lines and lines of comment. A line that ends in a pipe goes on."""
    lines = script.replace("|\n", "|").splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")]


def transcript(page, heading):
    """Each console command in the section whose heading begins so, with the lines that the page shows as its output."""
    [section] = [text for text in (ROOT / page).read_text().split("\n## ") if text.startswith(heading)]
    for entry in re.split(r"^\$ ", "".join(blocks_in(section, "console")), flags=re.MULTILINE)[1:]:
        command, *shown = entry.splitlines()
        yield command, shown
