"""Reads code blocks from the README and the docs, so that tests run exactly what the manual shows."""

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
    """The commands of a script, without blank or comment lines. A line that ends in "|" is joined to the next."""
    lines = script.replace("|\n", "|").splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")]


def transcript(page, heading):
    """Yields each console command in the section that starts with `heading`, and the output lines shown under it."""
    [section] = [text for text in (ROOT / page).read_text().split("\n## ") if text.startswith(heading)]
    for entry in re.split(r"^\$ ", "".join(blocks_in(section, "console")), flags=re.MULTILINE)[1:]:
        command, *shown = entry.splitlines()
        yield command, shown
