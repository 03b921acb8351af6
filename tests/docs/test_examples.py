"""Each page's examples run as written, and do what the page says."""

import json
from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file
from sklearn.metrics import average_precision_score, f1_score, log_loss
from support.commands import ROOT
from support.manual import blocks, follow
from torch.testing import assert_close

import cda_plugin as cda
from cda_plugin.export.hub import Destination

pytestmark = pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
PIXELS = torch.randn(5, 3, 16, 16, generator=torch.Generator().manual_seed(0))
MODULE_CARDS = sorted((ROOT / "cda_plugin").rglob("README.md"))


@pytest.fixture
def followed(image_folder, model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Destination, "checked", lambda self: self)  # test_hub.py does the real uploads
    monkeypatch.setattr(Destination, "push", lambda self, *_, **__: f"a commit of {self.repo_id}")
    return lambda page: follow(ROOT / page, image_folder, model_folder)


def report(folder):
    return json.loads(Path(folder, "report.json").read_text())


def stock_timm(folder):
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


def stock_transformers(folder):
    return transformers.AutoModelForImageClassification.from_pretrained(folder)


def assert_same_probabilities(logits, others):
    assert_close(logits.softmax(1), others.softmax(1), atol=1e-4, rtol=0)


def assert_is_calibrated_copy(folder, original, pixels=PIXELS):
    assert_same_probabilities(stock_timm(folder)(pixels), cda.Calibration.load(folder)(original.eval()(pixels)))


def assert_beats_the_raw_logits(probabilities, page):
    assert log_loss(page.test_labels, probabilities) < 0.7 * log_loss(page.test_labels, page.test_logits.softmax(1))


def test_readme(followed):
    page = followed("README.md")
    images, labels = page.images[1300:], page.labels[1300:]
    with torch.no_grad():
        before, after = page.model(images), stock_timm("calibrated")(images)
    assert (after.argmax(1) == labels).float().mean() > (before.argmax(1) == labels).float().mean() + 0.02
    assert page.scores["nll"] == pytest.approx(log_loss(labels, after.softmax(1)), abs=1e-3)
    assert page.scores["nll"] < log_loss(labels, before.softmax(1))


def test_checkpoint(followed):
    page = followed("docs/how-to/checkpoint.md")
    assert_is_calibrated_copy("out/model", stock_timm("me/model"))
    assert_is_calibrated_copy("calibrated", page.timm_model)
    trained = timm.create_model("resnet18", num_classes=3, checkpoint_path="model_best.pth.tar")
    assert_is_calibrated_copy("from-checkpoint/model", trained)


def test_saved_logits(followed):
    page = followed("docs/how-to/saved-logits.md")
    assert_beats_the_raw_logits(page.probabilities, page)
    assert page.calibration.label_counts.sum() == report("from-logits")["splits"]["scored"]["rows"] == 3000
    assert page.shortlists.gather(1, page.test_labels[:, None]).float().mean() == pytest.approx(0.9, abs=0.03)


def test_rare_positive(followed):
    page = followed("docs/how-to/rare-positive.md")
    assert page.flagged[page.test_defects == 1].float().mean() == pytest.approx(0.9, abs=0.08)
    assert page.flagged[page.test_defects == 0].float().mean() < 0.4


def test_tags(followed):
    page = followed("docs/how-to/tags.md")
    at_half = page.calibration.probabilities(page.new_tag_logits) >= 0.5
    fitted, plain = (f1_score(page.new_multi_hot, each, average="micro") for each in (page.applied, at_half))
    assert fitted > plain
    thresholds = load_file("tagger/model/calibration.safetensors")["tags_thresholds"]
    names = stock_transformers("tagger/model").config.label2id
    answers = pd.read_csv("tags.csv", dtype=str).dropna(subset="label")
    assert len(answers) > 10
    for tags, chances in zip(answers.label.str.split(r" \| "), answers.probability.str.split(r" \| "), strict=True):
        assert all(float(chance) >= thresholds[names[tag]] for tag, chance in zip(tags, chances, strict=True))


def test_new_site(followed):
    page = followed("docs/how-to/new-site.md")
    assert page.deployed.prior.tolist() == pytest.approx([0.1, 0.1, 0.8], abs=0.04)
    known, field = (cda.Calibration.load(f"{name}/model") for name in ("known", "field"))
    assert known.prior.tolist() == pytest.approx([0.7, 0.2, 0.1])
    assert field.prior_source == "estimated"
    assert known.rules.keys() == field.rules.keys() == {"shortlist", "acceptance"}


def test_lora(followed):
    page = followed("docs/how-to/lora.md")
    merged = stock_transformers("merged")(PIXELS).logits
    assert_same_probabilities(merged, page.wrapper.calibration(page.adapted.eval()(PIXELS).logits))
    assert all(weight.any() for name, weight in page.adapted.named_parameters() if "lora_B" in name)
    assert page.wrapper.calibration.prior_source == "uniform"


def test_onnx(followed):
    page = followed("docs/how-to/onnx.md")
    expected = cda.Calibration.load("out/model")(stock_timm("me/model")(page.pixels))
    assert_close(torch.from_numpy(page.logits), expected, atol=1e-4, rtol=1e-4)


def test_methods(followed):
    page = followed("docs/methods.md")
    assert_beats_the_raw_logits(page.probabilities, page)
    assert page.balanced.prior.tolist() == pytest.approx([1 / 3] * 3)
    assert page.deployed.prior.argmax() == 2
    rates = page.tags.probabilities(page.new_tag_logits).mean(0)
    assert_close(rates, page.new_multi_hot.mean(0), atol=0.02, rtol=0)


def test_decisions(followed):
    page = followed("docs/decisions.md")
    assert page.listed.gather(1, page.test_labels[:, None]).float().mean() == pytest.approx(0.9, abs=0.03)
    right = page.calibration(page.test_logits).argmax(1) == page.test_labels
    assert right.float().mean() < 0.94 < right[page.accepted].float().mean()


def test_command_line(followed):
    page = followed("docs/command-line.md")
    assert page.report.after == pytest.approx(report("out")["after"])
    assert report("bcts")["before"]["balanced_accuracy"] == pytest.approx(page.report.before["balanced_accuracy"])
    assert_is_calibrated_copy("bcts/model", stock_timm("me/model"))
    answers = pd.read_csv("answers.csv")
    assert (answers.label == [Path(file).parent.name for file in answers.file]).mean() > 0.6


def test_metrics(followed):
    page = followed("docs/metrics.md")
    before, after = (log_loss(page.test_labels, (page.test_logits / each).softmax(1)) for each in (1, 2))
    assert page.change.difference["nll"].value == pytest.approx(before - after, abs=1e-3)
    assert page.ranking == pytest.approx(average_precision_score(page.multi_hot, page.tag_logits))
    assert page.result == {"ece": pytest.approx(page.error, abs=1e-6)}
    assert page.floor < page.error / 3


def test_trainer(followed):
    page = followed("docs/trainer.md")
    assert_same_probabilities(stock_timm("trained-timm")(PIXELS), page.wrapper.eval()(PIXELS))
    loaded = cda.CDATemperatureWrapper.from_pretrained("trained")
    assert_same_probabilities(stock_transformers("trained")(PIXELS).logits, loaded(PIXELS).logits)
    assert "eval_worst_third_ece" in page.trainer.state.log_history[0]


def test_recipes(followed):
    page = followed("docs/recipes.md")
    teacher, student = report("runs/mine"), report("runs/student")
    assert teacher["splits"]["scored"]["rows"] == 37
    assert teacher["after"]["accuracy"] > 0.55
    assert len(student["models"]) == 2
    moved = stock_timm("runs/own/model").pos_embed - page.timm_model.pos_embed
    assert 0 < moved.abs().max() < 0.2  # a copy of that model, trained


def test_hub(followed):
    page = followed("docs/hub.md")
    assert_same_probabilities(stock_transformers("calibrated")(PIXELS).logits, page.wrapper(PIXELS).logits)
    assert_close(page.loaded.model(PIXELS).logits, page.model(PIXELS).logits)
    assert cda.Calibration.load("balanced").prior_source == "uniform"
    assert_close(page.calibrated, page.wrapper.calibration(page.test_logits))


@pytest.mark.parametrize("card", MODULE_CARDS, ids=lambda card: card.parent.name)
def test_the_card_of_an_evaluate_module(card):
    (code,) = (text for language, text in blocks(card) if language == "python")
    (*setup, call), names, name = code.splitlines(), {}, card.parent.name
    exec("\n".join(setup), names)
    arguments = eval(call.replace("metric.compute", "dict"))
    scores = {"logits" if arguments.pop("from_logits", False) else "probs": arguments.pop("predictions")}
    expected = getattr(cda.metrics, name)(**scores, labels=arguments.pop("references"), **arguments)
    assert eval(call, names) == pytest.approx(expected if name == "summary" else {name: expected})


def test_every_page_with_an_example_has_a_test():
    tests = "".join(file.read_text() for file in Path(__file__).parent.glob("*.py"))
    for page in (ROOT / "docs").rglob("*.md"):
        if any(language == "python" or text.startswith("cda ") for language, text in blocks(page)):
            assert f'"{page.relative_to(ROOT).as_posix()}"' in tests
