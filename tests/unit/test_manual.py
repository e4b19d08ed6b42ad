"""The manual's links resolve, its generated pages are fresh, and some test runs every command in a guide."""

import ast
import functools
import re
import runpy

import pytest
from markdown_it import MarkdownIt

from e2e import manual
from support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
SOURCE_FOLDERS = [marker.parent for marker in ROOT.glob("*/py.typed")]
OTHER_FOLDERS = [ROOT / name for name in ("benchmarks", "docs", "examples", "tests")]
MARKDOWN = MarkdownIt().enable("table")


def name_of(path):
    return str(path.relative_to(ROOT))


@functools.cache
def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    tokens = MARKDOWN.parse(page.read_text())
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def local_links(page):
    """The targets of a page's links and images, except those on the web."""
    for paragraph in MARKDOWN.parse(page.read_text()):
        for token in paragraph.children or ():
            target = token.attrGet("href") or token.attrGet("src")
            if target and "://" not in target:
                yield target


def resolves(link, folder, page=None):
    """Whether a link leads from a folder to a file and one of its headings. A bare anchor refers to `page`."""
    path, _, anchor = link.partition("#")
    target = folder / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def calls_of(function):
    """The arguments of each call of `manual.FUNCTION` in the tests that run commands."""
    for file in [*ROOT.glob("tests/e2e/**/*.py"), *ROOT.glob("tests/integration/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == f"manual.{function}":
                yield [ast.literal_eval(argument) for argument in node.args]


def bare_commands(script):
    """A script's commands, without the comments at their ends."""
    return [re.sub(r"\s+# .*", "", command) for command in manual.commands(script)]


@pytest.fixture(scope="module")
def blocks_that_tests_name():
    """Each as its language and its text. `manual.block` fails for a block that is missing or ambiguous."""
    return [(language, manual.block(page, language, containing)) for page, language, containing in calls_of("block")]


def test_every_link_resolves():
    broken = []
    for page in PAGES:
        broken += [(name_of(page), link) for link in local_links(page) if not resolves(link, page.parent, page)]
    assert broken == []


def test_every_page_that_the_source_mentions_exists():
    broken = []
    for folder in SOURCE_FOLDERS + OTHER_FOLDERS:
        for file in [*folder.rglob("*.py"), *folder.rglob("*.yaml")]:
            mentions = re.findall(r"(?<![\w/])docs/[\w/-]+\.(?:md|svg|png|py)(?:#[\w-]+)?", file.read_text())
            broken += [(name_of(file), link) for link in mentions if not resolves(link, ROOT)]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / link for link in local_links(index)}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {index}


def test_every_block_and_transcript_that_a_test_names_is_found(blocks_that_tests_name):
    assert {language for language, _ in blocks_that_tests_name} == {"sh", "yaml", "python", "dockerfile"}
    assert all(list(manual.transcript(page, heading)) for page, heading in calls_of("transcript"))


def test_a_test_runs_every_command_in_a_guide(blocks_that_tests_name):
    run = set()
    for language, script in blocks_that_tests_name:
        if language == "sh":
            run.update(bare_commands(script))
    not_run = []
    for guide in GUIDES:
        for script in manual.blocks(guide, "(?:sh|bash|shell|console)"):
            not_run += [(name_of(guide), command) for command in bare_commands(script) if command not in run]
    assert not_run == []


def test_the_readme_shows_only_output_that_the_tutorial_checks():
    tutorial = list(manual.transcript("docs/tutorial.md", "Part 1"))
    shown = list(manual.transcript("README.md", "The result"))
    assert shown
    assert [entry for entry in shown if entry not in tutorial] == []


def test_the_generated_pages_are_up_to_date():
    generator = runpy.run_path(str(ROOT / "docs/generate.py"))
    stale = [name_of(page) for page, text in generator["pages"]().items() if page.read_text() != text]
    assert stale == [], "run `make reference`"
