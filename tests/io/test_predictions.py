"""Files as users save them give the result of a clean one, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import save_file
from support.files import SAVED_AS, written
from torch.testing import assert_close

from cda_plugin import InputError
from cda_plugin.io.predictions import read_predictions
from cda_plugin.io.score_columns import Columns
from cda_plugin.task import Task

LOGITS, LABELS = np.array([[1.5, -0.25, 0.0], [0.125, 2.0, -1.0]]), np.array([2, 0])


def read(path, scores=None, model=None, **columns):
    rows = read_predictions(path, Columns(scores, **columns), model).scored
    return rows.logits, rows.labels


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize(
    "text",
    [
        "label,logit_0,logit_1,logit_2\n2,1.5,-0.25,0\n0,0.125,2,-1\n",
        "id,logit_2,logit_0,logit_1,label\n7,0,1.5,-0.25,2\n8,-1,0.125,2,0\n",
        "label,c0,c1,c2,fold\n2,1.5,-0.25,0,1\n0,0.125,2,-1,1\n",
        "filename,cat,big dog,NA,label\na,1.5,-0.25,0,NA\nb,0.125,2,-1,cat\n",
    ],
)
def test_predictions_in_csv(tmp_path, text, form):
    rows = read(written(tmp_path / "p.CSV", SAVED_AS[form](text)), "logits")
    assert_close(tuple(rows), (torch.tensor(LOGITS), torch.tensor(LABELS)))


def test_predictions_in_binary_formats(tmp_path):
    probs = torch.tensor(LOGITS).softmax(1)
    np.savez(tmp_path / "a.npz", Logits=LOGITS, labels=LABELS.astype(np.uint8))
    save_file({"probs": probs.numpy(), "labels": LABELS}, tmp_path / "b.safetensors")
    pd.DataFrame({"logits": list(LOGITS), "label": LABELS}).to_parquet(tmp_path / "c.parquet")
    pd.DataFrame(probs.numpy(), columns=["prob_0", "prob_1", "prob_2"]).assign(label=LABELS).to_parquet(
        tmp_path / "d.parquet"
    )
    for file in tmp_path.iterdir():
        logits, labels = read(file)
        assert_close(logits.softmax(1), probs)
        assert labels.tolist() == LABELS.tolist()


def test_multi_label_probabilities_with_rounded_ends(tmp_path):
    logits, labels = read(written(tmp_path / "p.csv", "a,b,label_b,label_a\n1,0.25,0,1\n0,0.5,1,0\n"), "probs")
    assert logits.isfinite().all()
    assert_close(logits.sigmoid().float(), torch.tensor([[1, 0.25], [0, 0.5]]))
    assert labels.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("label,a,b\n0,1,2\n", None, "--scores logits or --scores probs"),
        ("label,a,b\n0,1,2\n", "probs", "outside 0 to 1"),
        ("label,logit_0,logit_1\n0,1,2\n", "probs", "calls its scores 'logit'"),
        ("0,1,2\n1,2,3\n", "logits", "no header"),
        ("label,a,b\n0,1,\n1,2,-3\n", "logits", "row 1 of column 'b'"),
        ("label,a,b\n0,1,5,2,5\n", "logits", "more cells than the header"),
        ("label,a,b\n,1,2\n", "logits", "has no label"),
        ("label,a,a\n0,1,2\n", "logits", "'a' twice"),
        ("label,a,b\nc,1,2\n", "logits", "'c'"),
    ],
)
def test_unclear_predictions_are_named(tmp_path, text, kind, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path / "p.csv", text), kind)


def test_a_pickle_in_an_npz_is_not_opened(tmp_path):
    np.savez(tmp_path / "p.npz", logits=np.array([{}], dtype=object), labels=[0])
    with pytest.raises(InputError, match="allow_pickle=False"):
        read(tmp_path / "p.npz")


def table(path, names, rows=40, prefix="", **extra):
    """A file whose label is the name of the top column, and its scores."""
    logits = np.random.default_rng(0).normal(0, 3, (rows, len(names))).round(3)
    frame = (
        pd.DataFrame(logits, columns=names)
        .add_prefix(prefix)
        .assign(**{"label": [names[top] for top in logits.argmax(1)]} | extra)
    )
    frame.to_csv(path, index=False)
    return torch.tensor(logits)


@pytest.mark.parametrize("prefix", ["", "logit_"])
def test_numbers_that_are_the_models_names_go_by_name(tmp_path, prefix):
    names = sorted(map(str, range(12)))
    logits = table(tmp_path / "p.csv", names, prefix=prefix)
    for model, order in [(Task.of(12, names), range(12)), (Task.of(12, names[::-1]), range(11, -1, -1))]:
        assert_close(read(tmp_path / "p.csv", "logits", model), (logits[:, order], logits[:, order].argmax(1)))
    if prefix:
        with pytest.raises(InputError, match=r"sorted as text.*--score-columns"):
            read(tmp_path / "p.csv", "logits", Task.of(12))
    in_file_order = read(tmp_path / "p.csv", "logits", Task.of(12), score_columns="logit_*" if prefix else None)
    assert_close(in_file_order, (logits, logits.argmax(1)))


@pytest.mark.parametrize(
    "extra", [{"fold": 1}, {"y_pred": "cat"}, {"patient": range(40)}, {"age": np.linspace(20.5, 70, 40)}]
)
def test_extra_columns_need_the_models_names_or_the_option(tmp_path, extra):
    logits = table(tmp_path / "p.csv", ["cat", "file", "id"], image="a.jpg", **extra)
    expected = logits, logits.argmax(1)
    assert_close(read(tmp_path / "p.csv", "logits", Task.of(3, ["cat", "file", "id"])), expected)
    assert_close(read(tmp_path / "p.csv", "logits", score_columns="cat, File,id"), expected)
    with pytest.raises(InputError, match=f"'{next(iter(extra))}' hold scores.*--score-columns"):
        read(tmp_path / "p.csv", "logits")


def test_a_class_called_file_and_twelve_thousand_classes(tmp_path):
    for names in (["cat", "file"], [f"species {number}x" for number in range(12_000)]):
        logits = table(tmp_path / "p.csv", names, 3)
        assert_close(read(tmp_path / "p.csv", "logits"), (logits, logits.argmax(1)))


def test_one_hot_truth_is_single_label_and_empty_cells_are_unlabelled(tmp_path):
    one_hot = written(tmp_path / "a.csv", "MEL,NV,label_NV,label_MEL\n0.9,0.1,0.0,1.0\n0.4,0.6,1.0,0.0\n")
    assert read(one_hot, "probs")[1].tolist() == [0, 1]
    assert read(one_hot, "probs", Task.of(2, multi_label=True))[1].tolist() == [[1, 0], [0, 1]]
    gaps = written(tmp_path / "b.csv", "prob_0,prob_1,label_1,label_0\n0.9,0.8,,1\n0.4,0.1,True,False\n")
    assert read(gaps)[1].tolist() == [[1, -100], [0, 1]]


def test_a_label_map_places_columns_that_have_other_names(tmp_path):
    logits = table(tmp_path / "p.csv", ["a", "b", "c"])[:, [1, 2, 0]]
    for model, label_map in [
        (Task.of(3), {"a": 2, "b": 0, "c": 1}),
        (Task.of(3, "xyz"), {"a": "z", "b": "x", "c": "y"}),
    ]:
        rows = read_predictions(tmp_path / "p.csv", Columns("logits"), model, label_map).scored
        assert_close((rows.logits, rows.labels), (logits, logits.argmax(1)))


def test_a_table_that_numpy_saved(tmp_path):
    logits, labels = np.random.default_rng(0).normal(size=(30, 12)), np.arange(30) % 12
    header = ",".join([*(f"logit_{index}" for index in range(12)), "label"])
    np.savetxt(tmp_path / "p.csv", np.c_[logits, labels], delimiter=",", header=header)
    scores, ids = read(tmp_path / "p.csv")
    assert ids.tolist() == labels.tolist()
    np.testing.assert_allclose(scores, logits, atol=1e-6)


def test_classes_written_as_minus_one_and_one_are_not_scored_by_their_positives_alone(tmp_path):
    (tmp_path / "p.csv").write_text("prob,label\n" + "0.2,-1\n0.7,1\n" * 5)
    np.savez(tmp_path / "p.npz", probs=[[0.8, 0.2], [0.3, 0.7]] * 5, labels=[-1, 1] * 5)
    for name in ("p.csv", "p.npz"):
        with pytest.raises(InputError, match="-1 means unlabelled"):
            read(tmp_path / name)
