"""What a recipe trains towards shows in the model that it gives."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.commands import cda as command
from support.commands import reported
from support.data import write_swatches
from support.models import palette, save_palette_model
from torch.testing import assert_close

import cda_plugin as cda
from cda_plugin.data.batches import Batching
from cda_plugin.data.roles import Roles
from cda_plugin.data.sources import DataSource
from cda_plugin.models.predict import predict
from cda_plugin.training.objective import Distillation, Teaching
from cda_plugin.training.rows import Cuts, training_rows

pytestmark = pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
COLOURS, COUNTS = palette(3), torch.tensor([48.0, 12, 4])


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    """Every image is black, so all that a model can learn is one row of logits: the minimum of its loss."""
    from PIL import Image

    folder = write_swatches(tmp_path_factory.mktemp("blind"), COLOURS, "abc", train=COUNTS.int(), test=4)
    for file in folder.rglob("*.png"):
        Image.new("RGB", (8, 8)).save(file)
    return folder


def learnt(recipe, data, output, *overrides):
    steps = ["epochs=150", "batch_size=64", "optimizer=adamw", "lr=0.05", "weight_decay=0", "crop_padding=0"]
    reported("train", output, recipe, "--dataset", data, *steps, *overrides)
    return torch.tensor(np.load(output / "predictions.npz")["test_logits"][0]).softmax(0)


def smoothed(alpha, gamma):
    amounts = alpha + gamma * COUNTS / COUNTS.max()
    return F.normalize(COUNTS / COUNTS.sum() * (1 - amounts) + amounts / 3, p=1, dim=0)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("ce", smoothed(0, 0)),
        ("ls", smoothed(0.2, 0)),
        ("cda-ls", smoothed(0.2, 0.5)),
        ("balanced-softmax", torch.ones(3) / 3),
    ],
)
def test_each_loss_leads_to_its_own_minimum(recipe, blind, tmp_path, loss, expected):
    actual = learnt(recipe, blind, tmp_path / "out", f"loss={loss}", "smoothing_alpha=0.2", "smoothing_gamma=0.5")
    assert_close(actual, expected, atol=2e-3, rtol=0)


def test_a_student_is_pulled_towards_its_teacher(recipe, blind, tmp_path):
    colours = torch.tensor([[0.0, 0.05, 0], [0, 0.2, 0], [0, 0.1, 0]])
    teacher = save_palette_model(tmp_path / "teacher", colours, list("cab"))
    teachers_answer = (-60 * colours.square().sum(1)).softmax(0)[[1, 2, 0]]
    actual = learnt(recipe, blind, tmp_path / "out", f"teacher={teacher}", "temperature=1", "distillation_weight=3")
    assert_close(actual, (smoothed(0, 0) + 3 * teachers_answer) / 4, atol=2e-3, rtol=0)


@pytest.mark.parametrize("temperature", [2.0, "optimal", "cda-optimal"])
def test_the_teachers_temperature_is_fitted_on_held_out_rows_in_the_students_order(
    image_folder, model_folder, temperature
):
    train, rows = training_rows(DataSource(str(image_folder)), Roles(), Cuts())
    distil = Distillation.prepare(Teaching(str(model_folder), temperature), train, rows, Batching())
    answers = predict(distil.teacher, rows.calibration, rows.task, Batching())
    optimal = cda.fit_calibration(answers.logits[:, [2, 0, 1]], answers.labels, method="ts").temperature
    expected = {2.0: torch.tensor([2.0]), "optimal": optimal, "cda-optimal": optimal + torch.tensor([24, 10, 4]) / 240}
    assert_close(distil.loss.temperature, expected[temperature])


def test_a_teacher_in_another_order_and_a_wrong_loss_stop(recipe, tmp_path):
    data = write_swatches(tmp_path / "data", COLOURS, "abc", train=4, test=30)
    for override, message in {
        f"teacher={save_palette_model(tmp_path / 'teacher', COLOURS[[1, 2, 0]])}": '{"a": 2, "b": 0, "c": 1}',
        "loss=cda_ls": "Did you mean 'cda-ls'",
        "loss=bce": "Use loss: ce",
    }.items():
        assert message in command("train", recipe, "--dataset", data, "--output", tmp_path / "out", override).stderr
        assert not (tmp_path / "out").exists()
