import copy

import peft
import pytest
import torch
from safetensors.torch import load_file
from support import trainer_runs
from support.commands import python
from support.data import swatch_split
from support.models import palette, palette_model, save_palette_model, tiny_timm, tiny_transformers
from support.trainer_runs import CASES, COUNTS, MODELS, arguments, rows, trained
from torch.testing import assert_close
from transformers import AutoModelForImageClassification, Trainer

import cda_plugin as cda

pytestmark = pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")


def stacked(data):
    return torch.utils.data.default_collate(data).values()


def test_accumulation_and_two_processes_give_the_weights_of_one_batch(tmp_path):
    python(trainer_runs.__file__, tmp_path / "weights", processes=2)
    parallel = load_file(tmp_path / "weights")
    for case in CASES:
        expected = trained(*case, batch_size=14)
        assert (expected - trained(*case, batch_size=7)).abs().max() > 1e-3, "the check must be able to fail"
        assert_close(trained(*case, batch_size=4, accumulation=4), expected, atol=1e-5, rtol=0, msg=str(case))
        assert_close(parallel[" ".join(case)], expected, atol=1e-5, rtol=0, msg=str(case))


def test_one_batch_under_the_trainer_is_the_plain_loop():
    torch.manual_seed(0)
    model, (images, labels) = tiny_transformers(), stacked(rows("hot"))
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(2):
        optimizer.zero_grad()
        cda.MultiLabelBCELoss(COUNTS, 0.1, 0.01)(model(images), labels).backward()
        optimizer.step()
    expected = torch.nn.utils.parameters_to_vector(model.parameters())
    assert_close(trained("bce", "transformers", 14), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("labels", ["ids", "hot"])
@pytest.mark.parametrize("in_batches", [{}, {"batch_eval_metrics": True}, {"eval_do_concat_batches": False}])
def test_trainer_metrics_equal_those_of_the_whole(kind, labels, in_batches, tmp_path):
    model, data = MODELS[kind](), rows(labels)
    model.config.output_hidden_states = True
    loss = cda.MultiLabelBCELoss() if labels == "hot" else None
    args = arguments(tmp_path, per_device_eval_batch_size=4, **in_batches)
    trainer = Trainer(
        model, args, eval_dataset=data, compute_loss_func=loss, compute_metrics=cda.TrainerMetrics(COUNTS)
    )
    images, targets = stacked(data)
    expected = cda.metrics.summary(logits=model(pixel_values=images).logits, labels=targets, class_counts=COUNTS)
    for _ in range(2):
        results = trainer.evaluate()
        assert {name: results[f"eval_{name}"] for name in expected} == pytest.approx(expected, abs=1e-5)


def test_a_timm_model_checkpoints_and_resumes(tmp_path):
    def run(folder, **options):
        torch.manual_seed(0)
        model = cda.CDATemperatureWrapper(tiny_timm().to(memory_format=torch.channels_last))
        args = arguments(tmp_path / folder, save_strategy="epoch", eval_strategy="epoch", optim="adamw_torch")
        parts = {"train_dataset": rows(), "eval_dataset": rows(), "compute_metrics": cda.TrainerMetrics()}
        Trainer(model, args, compute_loss_func=cda.CDALabelSmoothingLoss(COUNTS), **parts).train(**options)
        return model.state_dict()

    assert_close(run("whole"), run("resumed", resume_from_checkpoint=str(tmp_path / "whole/checkpoint-2")))


def test_the_teacher_stays_frozen_and_out_of_checkpoints(tmp_path):
    student, teacher = tiny_transformers(), tiny_timm()
    before = copy.deepcopy(teacher.state_dict())
    cda.DistillationTrainer(
        student, arguments(tmp_path, save_strategy="epoch"), teacher=teacher, train_dataset=rows()
    ).train()
    assert_close(teacher.state_dict(), before, atol=0, rtol=0)
    assert not teacher.training
    assert len(load_file(tmp_path / "checkpoint-2/model.safetensors")) == len(student.state_dict())
    with pytest.raises(ValueError, match="shares weights"):
        cda.DistillationTrainer(student, arguments(tmp_path), teacher=student)


def test_a_teacher_with_its_classes_in_another_order_is_refused(tmp_path):
    student, same, other = (
        tiny_transformers(id2label=dict(enumerate(names))) for names in (["a", "b", "c"], ["A", "B", "C"], "bac")
    )
    cda.DistillationTrainer(student, arguments(tmp_path), teacher=same)
    for teacher in (other, cda.CDATemperatureWrapper(other)):
        with pytest.raises(cda.InputError, match="teacher's classes are in the order 'b', 'a'"):
            cda.DistillationTrainer(student, arguments(tmp_path), teacher=teacher)


def test_tags_are_distilled_as_sigmoids_by_default_and_never_as_a_softmax(tmp_path):
    def distilled(problem_type, **parts):
        torch.manual_seed(0)
        student, teacher = tiny_transformers(problem_type=problem_type), tiny_transformers()
        cda.DistillationTrainer(
            student, arguments(tmp_path), teacher=teacher, train_dataset=rows("hot"), **parts
        ).train()
        return student.state_dict()

    expected = distilled(None, compute_loss_func=cda.CDADistillationLoss(multi_label=True))
    assert_close(distilled("multi_label_classification"), expected)
    with pytest.raises(cda.InputError, match="several labels"):
        distilled(None)


@pytest.mark.parametrize(("labels", "bf16"), [("ids", False), ("ids", True), ("hot", False)])
def test_the_callback_calibrates_the_model_that_is_saved(labels, bf16, tmp_path):
    held_out = rows(labels, 60, seed=1)

    def run(*callbacks):
        torch.manual_seed(0)
        loss = cda.MultiLabelBCELoss() if labels == "hot" else cda.BalancedSoftmaxLoss(COUNTS)
        trainer = Trainer(
            tiny_transformers(),
            arguments(tmp_path, bf16=bf16),
            train_dataset=rows(labels),
            compute_loss_func=loss,
            callbacks=list(callbacks),
        )
        trainer.train()
        trainer.save_model(tmp_path / f"saved-{len(callbacks)}")
        return AutoModelForImageClassification.from_pretrained(tmp_path / f"saved-{len(callbacks)}")

    callback, (images, _) = cda.CalibrationCallback(held_out, COUNTS, "bcts"), stacked(held_out)
    raw, calibrated = run(), run(callback)
    assert_close(calibrated(images).logits, callback.calibration(raw(images).logits), atol=1e-4, rtol=0)
    assert not torch.allclose(calibrated(images).logits, raw(images).logits, atol=0.1)
    assert (calibrated.config.problem_type == "multi_label_classification") == (labels == "hot")


def test_the_callback_fits_a_wrapper_and_refuses_the_training_set(tmp_path):
    model, data = cda.CDATemperatureWrapper(tiny_timm(), COUNTS), rows()
    args = arguments(tmp_path, bf16=True)
    with pytest.raises(ValueError, match="held-out"):
        Trainer(model, args, train_dataset=data, callbacks=[cda.CalibrationCallback(data)]).train()
    Trainer(model, args, train_dataset=data, callbacks=[cda.CalibrationCallback(rows(seed=1), method="cda-ts")]).train()
    assert model.calibration.method == "cda-ts"
    assert model.save_pretrained(tmp_path / "out").folded


@pytest.mark.parametrize("lora", [False, True])
def test_what_the_trainer_saves_after_the_callback_is_an_export(lora, tmp_path):
    model = AutoModelForImageClassification.from_pretrained(
        save_palette_model(tmp_path / "base", palette(3), list("abc"))
    )
    if lora:
        model = peft.get_peft_model(
            model, peft.LoraConfig(target_modules=["convolution"], modules_to_save=["classifier"])
        )
    callback = cda.CalibrationCallback(swatch_split((palette(3) + 0.5) / 2, "abc", 30), COUNTS, "bcts")
    for module in model.modules():
        module.momentum = 0  # an adapter does not save batch norm statistics
    trainer = Trainer(
        model, arguments(tmp_path, learning_rate=1e-6), train_dataset=rows(ignored=()), callbacks=[callback]
    )
    trainer.train()
    trainer.save_model(tmp_path / "saved")
    loaded, images = cda.CDATemperatureWrapper.from_pretrained(tmp_path / "saved"), torch.rand(4, 3, 8, 8)
    assert_close(loaded(images).logits, model.eval()(images).logits, atol=1e-4, rtol=0)
    assert_close(loaded.model(images).logits, palette_model(palette(3))(images).logits, atol=0, rtol=0.01)
    assert (tmp_path / "saved/preprocessor_config.json").exists()

    trainer.remove_callback(callback)
    trainer = Trainer(model, arguments(tmp_path), train_dataset=rows(ignored=()))
    trainer.train()
    trainer.save_model(tmp_path / "further")
    assert not (tmp_path / "further/calibration.json").exists()


@pytest.mark.parametrize("loss", [cda.CDALabelSmoothingLoss(COUNTS), None])
@pytest.mark.parametrize("averaged", [True, False])
def test_several_gpus_without_a_launcher_give_the_gradient_of_one_batch(loss, averaged, tmp_path):
    """With no GPU here, DataParallel runs one replica, but the Trainer scales as it would for two."""

    def weights(gpus):
        torch.manual_seed(0)
        model = cda.CDATemperatureWrapper(tiny_timm())
        args = arguments(tmp_path, per_device_train_batch_size=14 // gpus, average_tokens_across_devices=averaged)
        trainer = Trainer(model, args, train_dataset=rows(), compute_loss_func=loss)
        args._n_gpu, trainer._train_batch_size = gpus, 14
        trainer.train()
        return torch.nn.utils.parameters_to_vector(model.parameters())

    assert_close(weights(2), weights(1), atol=1e-6, rtol=0)


def test_metrics_are_weighed_to_a_target_prior():
    logits, labels = torch.eye(3)[[0, 0, 0, 0, 2]], torch.tensor([0, 0, 0, 1, 2])
    assert cda.TrainerMetrics(target_prior="uniform")((logits, labels))["accuracy"] == pytest.approx(2 / 3)
    with pytest.raises(cda.InputError, match="uniform"):
        cda.TrainerMetrics(target_prior="balanced")
