import json

import evaluate
import pandas as pd
import pytest
import torch
from support.commands import python
from support.data import long_tailed_logits

import cda_plugin as cda

ROWS = {"predictions": [[0.9, 0.1], [0.7, 0.3]], "references": [1, 0]}


@pytest.mark.parametrize("name", cda.metrics.EVALUATE_MODULES)
def test_whole_batched_and_single_rows_equal_the_function(name):
    logits, labels, _ = long_tailed_logits(50)
    probs = logits.softmax(1)
    expected = getattr(cda.metrics, name)(probs=probs, labels=labels)
    expected = pytest.approx(expected if name == "summary" else {name: expected})
    whole, parts = evaluate.load(cda.metrics.path(name)), evaluate.load(cda.metrics.path(name))
    parts.add_batch(predictions=probs[:20].numpy(), references=labels[:20].tolist())
    assert whole.compute(predictions=probs, references=labels) == expected
    for row, label in zip(probs[20:], labels[20:], strict=True):
        parts.add(prediction=row, reference=label)
    assert parts.compute() == expected


def test_multi_label_rows_one_at_a_time():
    module = evaluate.load(cda.metrics.path("mean_average_precision"))
    for logit, label in ((-1, 1), (0, 0), (1, 1)):
        module.add(prediction=[logit], reference=[label])
    assert module.compute(from_logits=True) == {"mean_average_precision": pytest.approx(5 / 6)}


def test_combine_and_options():
    combined = evaluate.combine([evaluate.load(cda.metrics.path(name)) for name in ("ece", "brier")])
    combined.add(prediction=[0.9, 0.1], reference=0)
    combined.add_batch(predictions=[[0.8, 0.2]], references=[0])
    assert combined.compute() == pytest.approx({"ece": 0.15, "brier": 0.05})
    ece = evaluate.load(cda.metrics.path("ece"))
    assert ece.compute(**ROWS, n_bins=1, class_counts=[1, 1]) == pytest.approx({"ece": 0.3})
    with pytest.raises(ValueError, match="Did you mean 'n_bins'"):
        ece.compute(**ROWS, nbins=1)
    with pytest.raises(ValueError, match=r"holds 0\.5"):
        ece.compute(predictions=torch.ones(1, 2) / 2, references=[0.5])


def test_options_given_on_loading_hold_until_compute_gives_others():
    ece = evaluate.load(cda.metrics.path("ece"), n_bins=1)
    assert ece.compute(**ROWS) == pytest.approx({"ece": 0.3})
    assert ece.compute(**ROWS, n_bins=10) == pytest.approx({"ece": 0.6})
    with pytest.raises(ValueError, match="Did you mean 'n_bins'"):
        evaluate.load(cda.metrics.path("ece"), nbins=1)


@pytest.mark.parametrize(("config", "brier"), [("multilabel", 0.75), ("multiclass", 2 / 3)])
def test_the_config_says_whether_one_hot_rows_are_tags(config, brier):
    module = evaluate.load(cda.metrics.path("brier"), config, from_logits=True)
    assert module.compute(predictions=[[0.0, 0, 0]], references=[[1, 0, 0]]) == pytest.approx({"brier": brier})


def test_a_data_frame_names_the_classes_of_references_and_counts():
    module, frame = evaluate.load(cda.metrics.path("summary")), pd.DataFrame({"dog": [0.9, 0.7], "cat": [0.1, 0.3]})
    module.add_batch(predictions=frame, references=["dog", "cat"])
    with pytest.raises(ValueError, match="one order"):
        module.add_batch(predictions=frame[["cat", "dog"]], references=["dog", "cat"])
    found = module.compute(class_counts={"cat": 5, "dog": 500})
    assert (found["accuracy_many"], found["accuracy_few"]) == (1, 0)
    assert module.compute(predictions=frame[["cat", "dog"]], references=["dog", "dog"])["accuracy"] == 1
    assert module.compute(predictions=frame.set_axis([1, 0], axis=1), references=[1, 1])["accuracy"] == 1


def test_weights_and_a_second_compute_are_refused():
    ece = evaluate.load(cda.metrics.path("ece"))
    with pytest.raises(ValueError, match="no sample_weight"):
        ece.compute(**ROWS, sample_weight=[1, 9])
    assert ece.compute() == pytest.approx({"ece": 0.6})
    with pytest.raises(ValueError, match="no rows"):
        ece.compute()


def test_two_processes_give_the_metrics_of_the_whole(tmp_path):
    """Three rows, of which one is right, so that padding to an even four would show."""
    (tmp_path / "run.py").write_text(f"""
import json, os, evaluate, torch, cda_plugin as cda
from support.trainer_runs import arguments
from transformers import Trainer
rank = int(os.environ["RANK"])
probs, labels = torch.tensor([[0.9, 0.1], [0.8, 0.2], [0.6, 0.4]]), torch.tensor([0, 1, 1])
model = cda.CDATemperatureWrapper(torch.nn.Sequential(torch.nn.PReLU(init=1)))
rows, results = [{{"pixel_values": p.log(), "labels": y}} for p, y in zip(probs, labels)], []
for batched in (False, True):
    args = arguments({str(tmp_path)!r}, per_device_eval_batch_size=1, batch_eval_metrics=batched)
    trainer = Trainer(model, args, eval_dataset=rows, compute_metrics=cda.TrainerMetrics())
    results.append(trainer.evaluate()["eval_accuracy"])
path = cda.metrics.path("summary")
module = evaluate.load(path, num_process=2, process_id=rank, cache_dir={str(tmp_path)!r})
torch.distributed.barrier()
summary = module.compute(predictions=probs[rank::2], references=labels[rank::2])
if rank == 0:
    print(json.dumps([*results, summary["accuracy"]]))
""")
    assert json.loads(python(tmp_path / "run.py", processes=2).splitlines()[-1]) == pytest.approx([1 / 3] * 3)
