"""A head solved from the training rows alone, and what starts from it."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from accelerate.state import AcceleratorState
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegressionCV
from support.commands import refusal, reported
from support.data import swatches, write_swatches, write_tagged
from support.models import (
    palette,
    save_palette_model,
    stock_probabilities,
    tiny_processor,
    tiny_timm,
    tiny_transformers,
)

import cda_plugin as cda
from cda_plugin.calibration.mixing.candidates import Linear
from cda_plugin.training import features
from cda_plugin.training.head import set_
from cda_plugin.training.solver import solve_head
from cda_plugin.workflows import load_recipe, train

pytestmark = pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
COLOURS, COUNTS = (palette(4) + 1) / 3, [120, 40, 10, 1]


def clusters(counts, seed):
    model, generator = torch.Generator().manual_seed(9), torch.Generator().manual_seed(seed)
    labels, means = (
        torch.arange(len(counts)).repeat_interleave(counts),
        0.5 * torch.randn(len(counts), 60, generator=model),
    )
    return 3 + means[labels] + torch.randn(len(labels), 60, generator=generator) * torch.logspace(0.4, -0.2, 60), labels


def test_it_beats_a_tuned_regression_and_its_folds_stand_in_for_new_rows():
    counts = torch.logspace(2.3, 0.7, 20).long()
    (rows, labels), (test_rows, test_labels) = clusters(counts, 0), clusters(torch.full([20], 200), 1)
    head, seen, logits = solve_head(rows, labels, 20)
    calibration = cda.fit_calibration(logits, labels[seen], counts, target_prior="uniform")
    ours = cda.metrics.summary(logits=calibration(test_rows @ head.weight + head.bias), labels=test_labels)
    peer = LogisticRegressionCV(max_iter=500, scoring="neg_log_loss").fit(rows, labels).decision_function(test_rows)
    assert ours["nll"] < cda.metrics.nll(logits=peer - counts.log().numpy(), labels=test_labels)
    assert ours["ece"] < 0.05


def test_a_rare_class_gets_logits_on_the_scale_of_its_out_of_fold_ones():
    """Those are what is calibrated. A head that has seen a quarter more rows would give it larger ones."""
    counts = torch.tensor([200] * 5 + [5] * 15)
    rows, labels = clusters(counts, 0)
    (weight, bias), seen, logits = solve_head(rows, labels, 20)
    common = labels[seen] < 5
    ratios = (rows[seen] @ weight + bias)[common].std(0) / logits[common].std(0)
    assert 0.8 < ratios[5:].mean() < 0.94


@pytest.mark.parametrize("seed", range(12))
def test_dead_features_change_nothing(seed):
    """A ReLU leaves most features at 0 on narrow data, and LAPACK fails on such a covariance."""
    generator = torch.Generator().manual_seed(seed)
    labels, alive = torch.arange(120) % 3, torch.rand(512, generator=generator) < 0.06
    means = torch.randn(3, 512, generator=generator)
    rows = (means[labels] + 0.5 * torch.randn(120, 512, generator=generator)).relu() * alive
    weight, bias = solve_head(rows[:90], labels[:90], 3).head
    assert (rows[90:] @ weight + bias).argmax(1).tolist() == labels[90:].tolist()


def test_a_head_without_a_bias_takes_it_along_a_constant_feature():
    rows = torch.cat([torch.randn(200, 8), torch.full((200, 1), 2.0), torch.zeros(200, 119)], 1)[:, torch.randperm(128)]
    solved, head = Linear(torch.randn(128, 3), torch.randn(3)), torch.nn.Linear(128, 3, bias=False)
    set_(head, solved, rows)
    torch.testing.assert_close(head(rows), rows @ solved.weight + solved.bias, atol=1e-3, rtol=0)


def test_unlabelled_entries_of_tags_are_not_read_as_absent():
    rows, ways = torch.randn(3000, 12), torch.randn(12, 3)
    truth = rows @ ways / 2
    labels = truth.sigmoid().bernoulli().long().masked_fill(torch.rand(3000, 3) < 0.5, -100)
    weight, bias = solve_head(rows, labels, 3).head
    assert ((rows @ weight + bias).sigmoid() - truth.sigmoid()).abs().mean() < 0.04


def test_classes_with_few_rows_in_many_dimensions_are_not_neglected():
    generator = torch.Generator().manual_seed(0)
    means = 0.25 * torch.randn(20, 300, generator=generator)
    labels, test_labels = (torch.arange(20).repeat_interleave(n) for n in (torch.logspace(2, 0.6, 20).long(), 100))
    rows, test_rows = (means[y] + torch.randn(len(y), 300, generator=generator) for y in (labels, test_labels))
    weight, bias = solve_head(rows, labels, 20).head
    templates = torch.nn.functional.normalize(torch.zeros(20, 300).index_add(0, labels, rows))
    ours, by_angle = (
        (scores.argmax(1) == test_labels)[test_labels >= 14].float().mean()
        for scores in (test_rows @ weight + bias, test_rows @ templates.T)
    )
    assert ours > by_angle - 0.1


@pytest.mark.parametrize("multi_label", [False, True])
def test_out_of_fold_logits_know_nothing_of_random_labels(multi_label):
    labels = (
        (torch.rand(300, 10) < 0.2).long() if multi_label else torch.cat([torch.arange(295) % 5, torch.arange(5, 10)])
    )
    _, seen, logits = solve_head(torch.randn(300, 400), labels, 10)
    assert len(seen) == (300 if multi_label else 295)
    assert cda.metrics.auroc(logits=logits, labels=labels[seen]) < 0.58


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("head")
    data = write_swatches(folder / "data", COLOURS, "abcd", train=COUNTS, test=[30, 60, 90, 0])
    return ["--model", save_palette_model(folder / "base", palette(7)), "--dataset", data, "image_size=null"]


def test_a_packaged_recipe_scores_every_test_row_and_aims_at_their_mix(setting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = reported("train", tmp_path / "out", "pretrained", *setting)
    assert [part["rows"] for part in report["splits"].values()] == [170, 180]
    assert report["prior"]["shares"][:3] == pytest.approx([1 / 6, 1 / 3, 1 / 2], abs=0.04)
    images = [
        image for colour, count in zip(COLOURS, (30, 60, 90), strict=False) for image in swatches(colour, count, 1)
    ]
    stock = torch.stack(list(stock_probabilities(tmp_path / "out/model", images).values()), 1)
    labels = torch.arange(3).repeat_interleave(torch.tensor([30, 60, 90]))
    assert report["after"]["nll"] == pytest.approx(cda.metrics.nll(probs=stock, labels=labels), abs=1e-4)
    assert report["after"]["accuracy"] > 0.75
    assert "Did you mean 'pretrained'" in refusal("train", tmp_path / "no", "pretrain", *setting)


@pytest.mark.parametrize("prior", [[], ["target_prior=uniform"]])
def test_a_class_without_any_image_is_never_the_answer(setting, tmp_path, prior):
    data = write_swatches(tmp_path / "data", COLOURS, "abcd", train=[60, 20, 8, 0], test=[20, 20, 20, 0])
    report = reported("train", tmp_path / "out", "pretrained", *setting, "--dataset", data, *prior)
    assert report["after"]["accuracy"] > 0.8
    assert stock_probabilities(tmp_path / "out/model", swatches(COLOURS[0], 20, 1))["d"].mean() < 1e-3 + 0.02 * len(
        prior
    )


def test_a_class_without_rows_is_favoured_on_no_row():
    rows, labels = clusters(torch.tensor([200, 45, 10]), 0)
    weight, bias = solve_head(rows, labels + 1, 4).head
    logits = rows @ weight + bias
    torch.testing.assert_close(logits[:, 0], logits[:, 1:].mean(1), atol=0.1, rtol=0)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [([120, 1], []), ([120, 6], ["method=ts"]), ([120, 10], ["loss=balanced-softmax", "mode=finetune", "method=ts"])],
)
def test_a_balanced_model_is_not_balanced_a_second_time(setting, tmp_path, sizes, options):
    data = write_swatches(tmp_path / "data", COLOURS[:2], "ab", train=sizes, val=[sizes[0], sizes[1] // 2], test=100)
    steps = ["epochs=20", "batch_size=32", "lr=0.05", "flip=false", "crop_padding=0"]
    run, aim = tmp_path / "out", ["--target-prior", "uniform"]
    report = reported("train", run, "pretrained", *setting, "--dataset", data, *steps, *options, *aim)
    assert report["after"]["nll"] < report["before"]["nll"] + 0.05
    method = ["--method", report["method"]]
    again = reported("calibrate", tmp_path / "again", "--predictions", run / "predictions.npz", *method, *aim)
    assert again["after"]["nll"] == pytest.approx(report["after"]["nll"], abs=1e-4)


def test_features_are_computed_once_for_each_image_and_model(setting, tmp_path, monkeypatch):
    computed, forward_pass = [], features.forward_pass
    monkeypatch.setattr(features, "forward_pass", lambda *a: computed.append(len(a[1])) or forward_pass(*a))

    def rows_run(*more):
        computed.clear()
        AcceleratorState._reset_state(reset_partial_state=True)
        report = reported("train", tmp_path / str(len(list(tmp_path.iterdir()))), "pretrained", *setting, *more)
        return sum(computed), report["before"]["nll"]

    first = rows_run()
    assert (first[0], rows_run("method=ts")) == (351, (0, first[1]))
    assert rows_run("long_tail_ratio=200")[0] == 0
    assert (
        rows_run("image_size=12")[0]
        == rows_run("cache_features=false")[0]
        == rows_run("mixed_precision=bf16")[0]
        == 351
    )


def test_tags_are_solved_too_and_another_loss_trains_by_steps(setting, tmp_path):
    arguments = ["corel5k", *setting, "--dataset", write_tagged(tmp_path / "tags")]
    solved = reported("train", tmp_path / "solved", *arguments)
    assert solved["splits"]["scored"]["rows"] == 40
    assert solved["after"]["mean_average_precision"] > 0.8
    stepped = reported("train", tmp_path / "stepped", *arguments, "loss=asymmetric", "lr=0.3", "epochs=200")
    assert stepped["before"]["mean_average_precision"] > 0.8
    assert stepped["before"]["nll"] > stepped["after"]["nll"]


def test_lora_starts_from_the_head_learns_and_exports_a_stock_model(tmp_path):
    tiny_transformers(7).save_pretrained(tmp_path / "base")
    tiny_processor().save_pretrained(tmp_path / "base")
    data = write_swatches(tmp_path / "data", palette(6), "abcdef", train=[90, 60, 40, 30, 20, 10], test=30)
    arguments = ["--model", tmp_path / "base", "--dataset", data, "image_size=16", "crop_padding=0", "cross_fit=true"]
    head = reported("train", tmp_path / "head", "pretrained", *arguments)
    still = reported("train", tmp_path / "still", "lora", *arguments, "lr=1e-12", "epochs=1")
    tuned = reported("train", tmp_path / "tuned", "lora", *arguments, "lr=5e-3", "epochs=20", "lora_rank=2")
    assert still["before"]["nll"] == pytest.approx(head["before"]["nll"], abs=1e-4)
    assert tuned["before"]["nll"] < 0.9 * head["before"]["nll"]
    assert tuned["prior"]["source"] == "uniform"
    base, merged = (load_file(tmp_path / each / "model.safetensors") for each in ("base", "tuned/model"))
    assert base.keys() == merged.keys()
    ranks = {
        int(torch.linalg.matrix_rank(merged[k] - base[k], atol=1e-5))
        for k in base
        if base[k].ndim == 2 and "classifier" not in k
    }
    assert ranks == {2}
    answers = stock_probabilities(tmp_path / "tuned/model", swatches(palette(6)[5], 20, 7))
    assert answers["f"].mean() > 0.6


@pytest.mark.parametrize("plain", [False, True])
def test_any_model_and_any_loss_can_be_given(recipe, tmp_path, plain):
    def reversed_labels(logits, labels):
        return F.cross_entropy(logits, 2 - labels, torch.tensor([6, 2.4, 1]))

    nn = torch.nn
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3)) if plain else tiny_timm()
    untouched, config = (
        copy.deepcopy(model.state_dict()),
        load_recipe(recipe, output=tmp_path / "out", model=None, epochs=60, optimizer="adamw", crop_padding=0),
    )
    train(config, model=model, loss=reversed_labels)
    saved = np.load(tmp_path / "out/predictions.npz")
    assert (saved["test_logits"].argmax(1) == 2 - saved["test_labels"]).mean() > 0.5
    torch.testing.assert_close(model.state_dict(), untouched)
    if plain:
        model.load_state_dict(load_file(tmp_path / "out/weights.safetensors"))
        assert cda.CDATemperatureWrapper.from_pretrained(tmp_path / "out/model", model=model).calibration.class_names


def test_a_student_is_reported_beside_its_teacher(recipe, tmp_path):
    data = write_swatches(tmp_path / "data", palette(3), "abc", train=4, test=20)
    teacher = save_palette_model(tmp_path / "teacher", palette(3)[[1, 2, 0]], "bca")
    models = reported("distill", tmp_path / "out", recipe, "--dataset", data, "--teacher", teacher, "max_steps=1")[
        "models"
    ]
    assert models["teacher"]["summary"]["accuracy"] > 0.9
    assert models["student"]["parameters"] == sum(weight.numel() for weight in tiny_timm().parameters())
