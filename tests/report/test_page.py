import shutil

import numpy as np
import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from support.commands import cda
from support.data import write_tagged
from support.models import save_colour_model

NAMES = ["<script>document.title='x'</script>", "_a|b $x^2$ {{ 7*7 }} \"q\" 'r'", "猫\nline [bold]two"]
DATASET = "<img src=x onerror=alert(1)> | $a$ {{ 7*7 }} [red]*b*\x1b"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    data = write_tagged(folder / "data", "names", NAMES).rename(folder / DATASET)
    result = cda(
        "calibrate",
        "--model",
        save_colour_model(folder / "<b>model", NAMES),
        "--dataset",
        data,
        "--output",
        folder / "out",
    )
    assert result.exit_code == 0, result.stderr
    return folder / "out", result.stdout


def test_names_stay_text_in_a_real_browser(hostile):
    browser_path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser_path is None:
        pytest.skip("needs Chromium or Chrome on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=browser_path) as browser:
        page, requests = browser.new_page(bypass_csp=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((hostile[0] / "report.html").as_uri())
        assert page.title() == "Calibration of <b>model"
        assert page.locator("h1 bdi").all_text_contents() == ["<b>model", DATASET]
        assert sorted(page.locator("#classes td.text").all_text_contents()) == sorted(NAMES)
        assert {name.replace("\n", "\\n") for name in NAMES} <= set(page.locator("svg text").all_text_contents())
        assert page.locator("script, img").count() == 0
        assert page.locator("svg").count() == 3
        assert len(requests) == 1, "the page loads nothing but itself"


def test_names_stay_text_in_the_card_and_the_terminal(hostile):
    folder, terminal = hostile
    assert f"<b>model on {DATASET[:-1]}\\x1b" in terminal
    card = ModelCard.load(folder / "model/README.md")
    assert card.data.eval_results[0].dataset_name == DATASET
    headings = [token for token in MarkdownIt().parse(card.text) if token.content.startswith("Results on")]
    assert [(child.type, child.content) for child in headings[0].children] == [("text", f"Results on {DATASET}")]
    assert np.load(folder / "predictions.npz")["class_names"].tolist() == NAMES
