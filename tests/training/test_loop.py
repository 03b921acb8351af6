import math

import pytest
import torch
from support.commands import python
from support.data import write_swatches
from support.models import palette
from support.runs import outcome, run
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.testing import assert_close

from cda_plugin.training.checkpoint import load_checkpoint
from cda_plugin.training.objective import LabelLoss
from cda_plugin.workflows import load_recipe, train


@pytest.mark.parametrize("overrides", [["method=ts"], ["method=ts", "auto_augment=rand-m5", "loss=cda-ls"]])
def test_processes_and_accumulation_change_nothing(recipe, tmp_path, overrides):
    weights, report = run(recipe, tmp_path / "one", *overrides)
    python("-m", "cda_plugin", "train", recipe, "--output", tmp_path / "two", *overrides, processes=2)
    for other_weights, other in (
        outcome(tmp_path / "two"),
        run(recipe, tmp_path / "parts", "accumulation_steps=3", *overrides),
    ):
        assert_close(other_weights, weights, atol=1e-5, rtol=0)
        assert other["splits"] == report["splits"]
        assert other["before"] == pytest.approx(report["before"], abs=1e-6)


def test_training_learns_the_labels(recipe, tmp_path):
    _, report = run(
        recipe,
        tmp_path / "out",
        "--dataset",
        write_swatches(tmp_path / "data", palette(4), "abcd", train=20, test=20),
        "optimizer=adamw",
        "epochs=15",
    )
    assert report["before"]["accuracy"] > 0.85


def test_the_rate_warms_up_and_then_follows_a_cosine(recipe, tmp_path):
    rates = []
    with register_optimizer_step_pre_hook(lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"])):
        run(recipe, tmp_path / "out", "warmup_epochs=1")
    warming = [0.0002 + step * (0.02 - 0.0002) / 3 for step in range(3)]
    assert rates == pytest.approx(warming + [0.01 * (1 + math.cos(math.pi * step / 9)) for step in range(3, 9)])


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(recipe, tmp_path, monkeypatch):
    steps = iter([1.0] * 4 + [torch.nan] * 99)
    monkeypatch.setattr(LabelLoss, "built", lambda *_: lambda logits, _: logits.mean() * next(steps))
    with pytest.raises(ValueError, match="not finite by step 6"):
        train(load_recipe(recipe, output=tmp_path / "out", checkpoint_seconds=0))
    state = load_checkpoint(tmp_path / "out/checkpoint.safetensors")
    assert state["step"] == 3
    assert all(weight.isfinite().all() for weight in state["model"].values())
