import json
import re
import shutil
from itertools import chain

import datasets
import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from support.commands import cda, reported
from support.data import long_tailed_logits, swatches, write_swatches, write_tagged
from support.models import save_colour_model, tiny_timm
from timm.models._hub import save_for_hf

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


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs Chromium or Chrome on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as launched:
        yield launched


def opened(browser, folder, **options):
    page, requests, errors = browser.new_page(**options), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto((folder / "report.html").as_uri())
    assert (len(requests), errors) == (1, []), "the page loads nothing but itself"
    return page


def saved(kind, folder):
    """A file of predictions of some kind."""
    logits, labels, counts = long_tailed_logits(600, 2 if kind in ("two classes", "one output") else 30)
    if kind == "multi-label":
        logits, labels = logits - 12, torch.bernoulli((logits / 2 - 6).sigmoid())
    if kind == "8,000 classes":
        logits, labels, counts = long_tailed_logits(300, 8000)
    arrays = {} if kind in ("no counts", "one output") else {"class_counts": counts}
    arrays["class_names"] = [f"Chrysanthemum species {index}" for index in range(logits.shape[1])]
    if kind == "one output":
        logits, arrays = logits.diff(), {}
    np.savez(folder / "in.npz", logits=logits, labels=labels, **arrays)
    return folder / "in.npz"


def check_layout(page, folder):
    report = json.loads((folder / "report.json").read_text())
    assert page.locator("main section").first.locator("li").all_text_contents() == list(
        chain(*report["verdict"].values())
    )
    assert all(len(chart.get_attribute("aria-label")) > 40 for chart in page.locator("figure > svg").all())
    assert not re.search(r"\b(nan|None|inf)\b", page.locator("main").inner_text())
    for width, media in ((1200, "screen"), (360, "screen"), (700, "print")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("#classes td.text").first.bounding_box()["width"] > 110  # no word is broken
    return report


@pytest.mark.parametrize("command", ["calibrate", "evaluate"])
@pytest.mark.parametrize("kind", ["single-label", "two classes", "one output", "multi-label", "no counts"])
def test_each_kind_of_page_shows_its_report(browser, tmp_path, command, kind):
    reported(command, tmp_path / "out", "--predictions", saved(kind, tmp_path))
    page = opened(browser, tmp_path / "out")
    report = check_layout(page, tmp_path / "out")
    final, sigmoids = report["after"] or report["before"], report["multi_label"]
    assert page.locator(".tile b").all_text_contents()[:2] == [
        f"{final['mean_average_precision']:.4f}" if sigmoids else f"{final['accuracy']:.2%}",
        f"{final['nll']:.{4 if final['nll'] < 1 else 3}f}",
    ]
    assert "Lower is better" in page.locator("dl").inner_text()
    if command == "calibrate":
        assert re.search(
            r"-\d+\.\d\d points.*better",
            page.locator("tr", has_text="points").filter(has_text="ECE").first.text_content(),
        )


@pytest.mark.parametrize("kind", ["single-label", "two classes", "multi-label"])
def test_the_page_of_a_distillation_sets_teacher_and_student_side_by_side(browser, recipe, tmp_path, kind):
    """A training run counts its own rows, so its page always has counts."""
    names, data = ["cat", "dog", "eel"][: 2 if kind == "two classes" else 3], []
    if kind == "two classes":
        data = ["--dataset", write_swatches(tmp_path / "data", torch.eye(2, 3), names, train=[30, 6], test=20)]
    if kind == "multi-label":
        data = ["--dataset", write_tagged(tmp_path / "data")]
    teacher = save_colour_model(tmp_path / "mobilenetv4_conv_small.e2400_r224_in1k", names)
    reported("distill", tmp_path / "out", recipe, "--teacher", teacher, *data)
    page = opened(browser, tmp_path / "out")
    models = check_layout(page, tmp_path / "out")["models"]
    row = page.locator("section", has_text="Teacher and student").locator("tr", has_text="Brier")
    expected = [each["summary"]["brier"] for each in (models["teacher"], models["student"])]
    assert list(map(float, row.locator("td").all_text_contents()[1:])) == pytest.approx(expected, abs=1e-4)
    page.set_viewport_size({"width": 360, "height": 800})
    page.emulate_media(media="screen")
    assert page.locator(".scrolls", has_text="Parameters").evaluate("box => box.scrollWidth <= box.clientWidth")


def distillation_of_8000_classes(recipe, folder):
    names = [f"Chrysanthemum species {index}" for index in range(8000)]
    splits = {"train": [0] * 9 + list(range(0, 8000, 200)), "test": list(range(0, 8000, 100))}
    for split, labels in splits.items():
        rows = datasets.Dataset.from_dict({"image": swatches(torch.rand(3), len(labels), 0), "label": labels})
        rows.cast_column("label", datasets.ClassLabel(names=names)).to_parquet(folder / f"data/{split}.parquet")
    save_for_hf(tiny_timm(8000), str(folder / "teacher"), model_config={"label_names": names}, safe_serialization=True)
    return recipe, "--dataset", folder / "data", "--teacher", folder / "teacher", "epochs=1", "temperature=2"


@pytest.mark.parametrize("command", ["calibrate", "evaluate", "distill"])
def test_8000_classes_can_be_searched_and_sorted(browser, recipe, tmp_path, command):
    if command == "distill":
        reported(command, tmp_path / "out", *distillation_of_8000_classes(recipe, tmp_path))
    else:
        reported(command, tmp_path / "out", "--predictions", saved("8,000 classes", tmp_path))
    assert (tmp_path / "out/report.html").stat().st_size < 5e6
    page = opened(browser, tmp_path / "out")
    shown = page.locator("#classes td.text:visible")
    assert shown.count() == 25
    page.get_by_label("Search classes").fill("SPECIES 799")
    page.get_by_role("button", name="Class").click()
    assert shown.all_text_contents() == [f"Chrysanthemum species {n}" for n in (799, *range(7990, 8000))]
    page.get_by_label("Search classes").fill("")
    page.get_by_role("button", name="Training images").click()
    assert shown.first.text_content() == "Chrysanthemum species 0"
    check_layout(page, tmp_path / "out")


def test_names_stay_text_in_a_real_browser(browser, hostile):
    page = opened(browser, hostile[0], bypass_csp=True)
    assert page.title() == "Calibration of <b>model"
    assert page.locator("h1 bdi").all_text_contents() == ["<b>model", DATASET]
    assert sorted(page.locator("#classes td.text").all_text_contents()) == sorted(NAMES)
    assert set(NAMES) <= set(page.locator(".legend bdi").all_text_contents())
    assert page.locator("main script, img").count() == 0


def test_names_stay_text_in_the_card_and_the_terminal(hostile):
    folder, terminal = hostile
    assert f"<b>model on {DATASET[:-1]}\\x1b" in terminal
    card = ModelCard.load(folder / "model/README.md")
    assert card.data.eval_results[0].dataset_name == DATASET
    headings = [token for token in MarkdownIt().parse(card.text) if token.content.startswith("Results on")]
    assert [(child.type, child.content) for child in headings[0].children] == [("text", f"Results on {DATASET}")]
    assert np.load(folder / "predictions.npz")["class_names"].tolist() == NAMES
