import pytest
import torch
from safetensors.torch import load_file
from support.data import swatches
from support.models import palette, save_palette_model, stock_probabilities, tiny_processor, tiny_transformers
from support.runs import run

from cda_plugin.task import Task
from cda_plugin.training.student import Student


@pytest.mark.parametrize("mode", ["head", "finetune"])
def test_a_pretrained_transformers_model_gets_a_new_head(recipe, tmp_path, mode):
    tiny_transformers(7).save_pretrained(tmp_path / "base")
    tiny_processor().save_pretrained(tmp_path / "base")
    weights, _ = run(recipe, tmp_path / "out", "--model", tmp_path / "base", "model_args={}", f"mode={mode}")
    base = load_file(tmp_path / "base/model.safetensors")
    assert len(weights["classifier.bias"]) == 3
    assert all(torch.equal(weights[name], base[name]) for name in base if "classifier" not in name) == (mode == "head")


@pytest.mark.parametrize(("names", "kept"), [("abc", [0, 1, 2]), ("cab", [2, 0, 1]), ("xyz", None)])
def test_a_head_is_kept_only_for_its_own_classes(names, kept, tmp_path):
    base = save_palette_model(tmp_path, palette(3), list("abc"))
    student = Student(str(base)).built(Task(tuple(names), False))
    weight = student.model.classifier[1].weight
    assert torch.equal(weight, 120 * palette(3)[kept]) if kept else weight.abs().max() < 1
    assert student.task.names == tuple(names)


def test_the_kind_of_task_follows_the_data(recipe, tmp_path):
    base = save_palette_model(tmp_path / "base", palette(3), list("xyz"), problem_type="multi_label_classification")
    run(recipe, tmp_path / "out", "--model", base, "model_args={}", "mode=finetune", "image_size=null")
    answers = stock_probabilities(tmp_path / "out/model", swatches(palette(1)[0], 1))
    assert list(answers) == ["cat", "dog", "eel"]
    assert sum(answers.values()) == pytest.approx(1)
