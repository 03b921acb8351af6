"""Files as users save them give the result of a clean one, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file
from torch.testing import assert_close

from cda_plugin import InputError
from cda_plugin.data.class_values import read_class_values
from cda_plugin.data.images import read_image
from cda_plugin.data.predictions import read_predictions
from cda_plugin.data.sources import open_dataset
from cda_plugin.workflows import load_recipe

NAMES = ["cat", "big dog", "NA"]
LOGITS, LABELS = np.array([[1.5, -0.25, 0.0], [0.125, 2.0, -1.0]]), np.array([2, 0])
SAVED_AS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "byte-order mark": lambda text: "\ufeff" + text,
    "windows": lambda text: text.replace("\n", "\r\n"),
    "upper case": str.upper,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n"),
    "title": lambda text: "Run 3, as exported\n\n" + text,
    "padded title": lambda text: "Results,,,\n" + text,
}


def written(path, text):
    path.write_bytes(text.encode())
    return path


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
    rows = read_predictions(written(tmp_path / "p.CSV", SAVED_AS[form](text)), "logits").scored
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
        logits, labels = read_predictions(file).scored
        assert_close(logits.softmax(1), probs)
        assert labels.tolist() == LABELS.tolist()


def test_multi_label_probabilities_with_rounded_ends(tmp_path):
    logits, labels = read_predictions(
        written(tmp_path / "p.csv", "a,b,label_b,label_a\n1,0.25,0,1\n0,0.5,1,0\n"), "probs"
    ).scored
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
        ("label,a,b\n0,1,\n", "logits", "row 1 of column 'b'"),
        ("label,a,b\n0,1,5,2,5\n", "logits", "more cells than the header"),
        ("label,a,b\n,1,2\n", "logits", "has no label"),
        ("label,a,a\n0,1,2\n", "logits", "'a' twice"),
        ("label,a,b\nc,1,2\n", "logits", "'c'"),
    ],
)
def test_unclear_predictions_are_named(tmp_path, text, kind, message):
    with pytest.raises(InputError, match=message):
        read_predictions(written(tmp_path / "p.csv", text), kind)


def test_a_pickle_in_an_npz_is_not_opened(tmp_path):
    np.savez(tmp_path / "p.npz", logits=np.array([{}], dtype=object), labels=[0])
    with pytest.raises(InputError, match="allow_pickle=False"):
        read_predictions(tmp_path / "p.npz")


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize(
    "text",
    [
        "class,count\nNA,5\ncat,500.0\nbig_dog,50\n",
        "2,5\n0,500\n1,50\n",
        "count\n500\n50\n5\n",
        "count,id,name\n50,7,big dog\n500,8,cat\n5,9,NA\n",
    ],
)
def test_counts_in_csv(tmp_path, text, form):
    assert read_class_values(
        str(written(tmp_path / "c.csv", SAVED_AS[form](text))), 3, NAMES, "counts"
    ).tolist() == [500, 50, 5]


@pytest.mark.parametrize(
    "text",
    [
        "[500, 50, 5]",
        '\ufeff{"2": 5, "0": 500, "1": 50}',
        '{"class_counts": {"Cat": 500, "na": "5", "big dog": 50}}',
    ],
)
def test_counts_in_json(tmp_path, text):
    assert read_class_values(str(written(tmp_path / "c.json", text)), 3, NAMES, "counts").tolist() == [
        500,
        50,
        5,
    ]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("c.csv", "class;count\ncat;1.200\nbig dog;5\nNA;1\n", "fraction or thousands"),
        ("c.csv", "class,count\ncat,1,200\nbig dog,5\nNA,1\n", "more cells than the header"),
        ("c.csv", "class,count\ncat,n/a\nbig dog,5\nNA,1\n", "holds 'n/a'"),
        ("c.csv", "cat,1\nbig dog,5\n", "lacks 'NA'"),
        ("c.csv", "1,9\n2,5\n3,1\n", "unknown ids 3"),
        ("c.json", '{"cat": 1, "cat": 2, "NA": 1, "big dog": 1}', "repeats 'cat'"),
        ("c.json", "[1, 2, -3]", "holds -3"),
        ("c.json", "[1, 2,", "Cannot read"),
    ],
)
def test_unclear_counts_are_named(tmp_path, file, text, message):
    with pytest.raises(InputError, match=message):
        read_class_values(str(written(tmp_path / file, text)), 3, NAMES, "counts")


def test_recipes_layer_defaults_yaml_and_flags(tmp_path):
    written(
        tmp_path / "base.yaml",
        "\ufeffDataset: d\r\nmodel: m\r\n\r\noutput: o\r\nlr: 1e-3\r\n"
        "mixed-precision: no\r\nepochs: 5\r\nflip: No\r\n",
    )
    recipe = written(tmp_path / "run.yaml", "extends: base.yaml\nepochs: 7\nloss: CDA-LS\n")
    config = load_recipe(recipe, ["--batch-size", "8", "--compile", "seed=3", "--model_args={depth: 2}"])
    assert (config.lr, config.mixed_precision, config.epochs, config.loss, config.flip) == (
        1e-3,
        "no",
        7,
        "cda-ls",
        False,
    )
    assert (config.batch_size, config.compile, config.seed, config.model_args) == (8, True, 3, {"depth": 2})
    for override, message in {
        "epoch=1": "Did you mean 'epochs'",
        "lr=fast": "'lr' is 'fast'",
        "loss=focal": "'cda-ls'",
    }.items():
        with pytest.raises(InputError, match=message):
            load_recipe(recipe, [override])
    for text, message in {
        "extends: run.yaml": "extends itself",
        "lr: 1\nlr: 2": "line 2",
        "a: !!python/name:os.system": "not valid",
    }.items():
        with pytest.raises(InputError, match=message):
            load_recipe(written(recipe, text))


def test_split_files_allow_spaces_and_windows_habits(tmp_path):
    (tmp_path / "my images").mkdir()
    Image.new("RGB", (4, 4)).save(tmp_path / "my images/a 1.jpg")
    written(tmp_path / "Places_LT_train.txt", "\ufeffmy images/a 1.jpg 3\r\n\r\nmy images\\a 1.jpg\t4 \r\n")
    assert open_dataset(str(tmp_path))["train"][:] == {
        "image": [str(tmp_path / "my images/a 1.jpg")] * 2,
        "label": [3, 4],
    }
    written(tmp_path / "Places_LT_val.txt", "my images/a 1.jpg 0\nmy images/b.jpg 0\n")
    with pytest.raises(InputError, match="line 2: there is no image"):
        open_dataset(str(tmp_path))


def test_a_class_called_train_is_a_class(tmp_path):
    for name in ("train", "bus"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (4, 4)).save(tmp_path / name / "A.PNG")
    assert open_dataset(str(tmp_path))["images"].features["label"].names == ["bus", "train"]


@pytest.mark.parametrize(
    ("file", "image", "colour"),
    [
        ("grey.png", Image.new("L", (4, 4), 90), (90, 90, 90)),
        ("cmyk.tiff", Image.new("CMYK", (4, 4), (0, 255, 255, 0)), (255, 0, 0)),
        ("clear.png", Image.new("RGBA", (4, 4), (0, 0, 0, 0)), (255, 255, 255)),
        ("half.png", Image.new("LA", (4, 4), (0, 128)), (127, 127, 127)),
        ("palette.gif", Image.new("RGB", (4, 4), (0, 0, 255)).convert("P"), (0, 0, 255)),
        ("deep.png", Image.new("I;16", (4, 4), 0x4000), (64, 64, 64)),
    ],
)
def test_images_look_as_in_a_viewer(tmp_path, file, image, colour):
    image.save(tmp_path / file)
    assert read_image(tmp_path / file).getpixel((0, 0)) == colour


def test_exif_rotation_reduced_decoding_and_the_pixel_limit(tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (800, 400)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (400, 800)
    assert read_image(tmp_path / "a.jpg", shortest_side=150).size == (200, 400)
    monkeypatch.setattr("cda_plugin.data.images.MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="the limit is 1,000"):
        read_image(tmp_path / "a.jpg")
