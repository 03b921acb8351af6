"""Nothing public is missing from the manual. The site's build checks the links between its pages."""

import re

import pytest
from support.commands import ROOT

import cda_plugin as cda
from cda_plugin.calibration.methods import METHODS
from cda_plugin.losses.registry import LOSSES
from cda_plugin.workflows import TrainConfig


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def test_the_api_page_has_every_public_name():
    shown = {*re.findall(r":: cda_plugin\.(\w+)$", text_of("docs/api.md"), re.MULTILINE), *cda.losses.__all__}
    assert set(cda.__all__) - shown == {"__version__"}


@pytest.mark.parametrize(
    ("page", "names"),
    [("recipes", TrainConfig.model_fields), ("recipes", LOSSES), ("methods", METHODS)],
    ids=["keys", "losses", "methods"],
)
def test_every_entry_is_documented(page, names):
    assert [name for name in names if f"`{name}`" not in text_of(f"docs/{page}.md")] == []


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"])
def test_links_from_outside_the_site_lead_somewhere(page):
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text_of(page)) if not (ROOT / link).exists()] == []


def test_the_changelog_opens_with_this_version():
    assert re.search("^## (.*)", text_of("CHANGELOG.md"), re.MULTILINE)[1] == cda.__version__
