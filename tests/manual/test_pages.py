"""The pages agree with the product, and with each other."""

import re
import tomllib
from itertools import takewhile

import pytest
import typer

import gfxsmith
from gfxsmith.cli.app import COMMANDS, make_app
from gfxsmith.cli.options import _OPTIONS
from gfxsmith.config.manifest import Manifest
from tests.manual.pages import PAGES, anchors, blocks, prose, shell_lines
from tests.support.paths import CHECKOUT


@pytest.fixture(scope="module")
def commands():
    return typer.main.get_command(make_app()).commands


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        path = PAGES[page].parent / name if name else PAGES[page]
        assert path.exists(), link
        assert not anchor or anchor in anchors(path), link


@pytest.mark.parametrize("page", PAGES)
def test_every_command_flag_and_target_that_is_named_exists(page, commands):
    targets = re.findall(r"^([\w-]+):", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)
    for text in (*shell_lines(page), *re.findall(r"`([^`]+)`", prose(page))):
        if made := re.match(r"make ([a-z-]+)", text):
            assert made[1] in targets
        if not (found := re.search(r"(?:^|\$\()gfxsmith ([a-z]+)(.*)", text)):
            continue
        command, words = commands[found[1]], found[2].partition(" -- ")[0].split()
        if found[1] == "run":  # what follows an application's name is its own
            words = list(takewhile(lambda word: word.startswith("--"), words))
        if hasattr(command, "commands") and words:
            command = command.commands[words[0]]
        known = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
        assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= known, text


@pytest.mark.parametrize("page", PAGES)
def test_every_toml_example_parses(page):
    for text in blocks(page, "toml"):
        if "components" in (example := tomllib.loads(text)):
            Manifest.model_validate(example)


def test_the_references_are_whole():
    paths = [path.relative_to(CHECKOUT) for page, path in PAGES.items() if page != "README.md"]
    assert not [path for path in paths if f"]({path})" not in prose("README.md")]
    reference = prose("commands.md")
    keys = (field.alias for field in Manifest.model_fields.values())
    assert not [name for name in COMMANDS if f"`{name}" not in reference]
    assert not [name for name in _OPTIONS if f"`--{name.replace('_', '-')}" not in reference]
    assert not [key for key in keys if key not in PAGES["commands.md"].read_text()]
    assert not [name for name in gfxsmith.__all__ if f"`{name}" not in prose("python-api.md")]
