import tarfile
from pathlib import Path

import datasets
import pytest
from PIL import Image
from support.data import write_image_folder
from support.files import SAVED_AS, written

from cda_plugin import CalibrationWarning, InputError
from cda_plugin.data.roles import Roles, held_out_splits, images_to_answer
from cda_plugin.data.sources import DataSource
from cda_plugin.data.split import Split
from cda_plugin.task import Task


def test_split_files_allow_spaces_and_windows_habits(tmp_path):
    (tmp_path / "my images").mkdir()
    Image.new("RGB", (4, 4)).save(tmp_path / "my images/a 1.jpg")
    written(tmp_path / "Places_LT_train.txt", "\ufeffmy images/a 1.jpg 3\r\n\r\nmy images\\a 1.jpg\t4 \r\n")
    assert DataSource(str(tmp_path)).open()["train"][:] == {
        "image": [str(tmp_path / "my images/a 1.jpg")] * 2,
        "label": [3, 4],
    }
    written(tmp_path / "Places_LT_val.txt", "my images/a 1.jpg 0\nmy images/b.jpg 0\n")
    with pytest.raises(InputError, match="line 2: there is no image"):
        DataSource(str(tmp_path)).open()


def test_a_class_called_train_is_a_class(tmp_path):
    for name in ("train", "bus"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (4, 4)).save(tmp_path / name / "A.PNG")
    assert DataSource(str(tmp_path)).open()["images"].features["label"].names == ["bus", "train"]


ROWS = {"train": [("a", "cat"), ("b", "dog")], "validation": [("c", "dog")], "test": [("d", "cat")]}


def put(folder, *files):
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(folder / file, "PNG")


def opened(folder):
    """Each split's file stems and class names."""
    return {
        name: [(Path(row["image"]).stem, split.features["label"].int2str(row["label"])) for row in split]
        for name, split in DataSource(str(folder)).open().items()
        if "label" in split.features
    }


@pytest.mark.parametrize("form", [form for form in SAVED_AS if form not in ("upper case", "decimal commas")])
@pytest.mark.parametrize("one_table", [False, True])
def test_tables_of_paths_and_labels(tmp_path, form, one_table):
    put(tmp_path, *(f"images/{stem}.png" for stem in "abcd"))
    lines = {
        split: "".join(f"images/{stem}.png,{label},{split}\n" for stem, label in rows) for split, rows in ROWS.items()
    }
    for name, text in ({"labels": "".join(lines.values())} if one_table else lines).items():
        written(tmp_path / f"{name}.csv", SAVED_AS[form](f"File Name,Label,{'split' if one_table else 'site'}\n{text}"))
    written(tmp_path / "notes.csv", "a,b\n1,2,3,4,5\n")
    assert opened(tmp_path) == ROWS
    (tmp_path / "images/d.png").unlink()
    with pytest.raises(InputError, match=r"row \d: there is no image .*d\.png"):
        opened(tmp_path)


@pytest.mark.parametrize(
    "layout", ["{split}/{label}", "archive/{split}/{label}", "{split}/{split}/{label}", "{split}/{label}/images"]
)
def test_splits_and_classes_at_other_depths(tmp_path, layout):
    for split, rows in ROWS.items():
        put(tmp_path, *(f"{layout.format(split=split, label=label)}/{stem}.png" for stem, label in rows))
    assert opened(tmp_path) == ROWS


@pytest.mark.parametrize("name", ["seg_{}", "{}_set", "{} Data", "{}2017"])
def test_split_folders_under_longer_names(tmp_path, name):
    for split, rows in ROWS.items():
        put(tmp_path, *(f"{name.format(split.title())}/{label}/{stem}.png" for stem, label in rows))
    assert opened(tmp_path) == ROWS


def test_a_copy_of_a_hub_data_set_with_a_figure(tmp_path):
    put(tmp_path, "assets/teaser.png", "data/.keep")
    rows = datasets.Dataset.from_dict({"image": [Image.new("RGB", (4, 4))] * 2, "label": [1, 0]})
    rows.to_parquet(tmp_path / "data/train-00000-of-00001.parquet")
    assert DataSource(str(tmp_path)).open()["train"]["label"][:] == [1, 0]


def test_classes_inside_other_folders(tmp_path):
    put(tmp_path, "pets/cat/a.png", "pets/dog/b.png")
    assert opened(tmp_path) == {"images": ROWS["train"]}
    put(tmp_path, "strays/cat/c.png", "strays/dog/d.png")
    with pytest.warns(CalibrationWarning, match="The classes are 'pets', 'strays'. If they are 'cat', 'dog'"):
        opened(tmp_path)


def test_classes_that_only_sound_like_splits(tmp_path):
    put(tmp_path, "bullet_train/images/a.png", "test_tube/images/b.png")
    assert opened(tmp_path) == {"images": [("a", "bullet_train"), ("b", "test_tube")]}


def test_a_lone_folder_of_a_class_that_no_other_split_has_is_no_class(tmp_path):
    put(tmp_path, "train/cat/a.png", "train/dog/b.png", "validation/dog/c.png", "test/unknown/d.png")
    assert opened(tmp_path) == {name: ROWS[name] for name in ("train", "validation")}
    assert DataSource(str(tmp_path)).open()["train"].features["label"].names == ["cat", "dog"]


@pytest.mark.parametrize("mark", ["per_class.csv", "calibration.safetensors", "training-data.hash"])
def test_outputs_thumbnails_and_links_back_up_are_not_data(tmp_path, mark):
    put(tmp_path, "cat/a.png", "dog/b.png", "runs/first/model/reliability.png", "cat/@eaDir/a.png/small.png")
    (tmp_path / "runs/first" / mark).touch()
    (tmp_path / "dog/all").symlink_to(tmp_path)
    assert opened(tmp_path) == {"images": ROWS["train"]}
    assert DataSource(str(tmp_path)).open()["images"].features["label"].names == ["cat", "dog"]


def test_a_table_that_contradicts_the_class_folders_stops(tmp_path):
    put(tmp_path, "cat/a.png", "cat/b.png", "dog/c.png")
    written(tmp_path / "answers.csv", "file,label\ncat/a.png,cat\ncat/b.png,dog\ndog/c.png,dog\n")
    with pytest.raises(InputError, match=r"b\.png the class 'dog', against its folder"):
        opened(tmp_path)
    assert DataSource(str(tmp_path), label_column="label").open()["images"]["label"][:] == [0, 1, 1]


def test_webdataset_shards_have_their_labels_found(tmp_path):
    put(tmp_path, "loose/a.png", "loose/b.png")
    (tmp_path / "shards").mkdir()
    with tarfile.open(tmp_path / "shards/test-0000.tar", "w") as shard:
        for key, label in (("a", "1"), ("b", "0")):
            shard.add(tmp_path / f"loose/{key}.png", f"{key}.png")
            shard.add(written(tmp_path / "label", label), f"{key}.cls")
    split = Split.of(DataSource(str(tmp_path / "shards")).open()["test"], "test")
    assert split.known_labels().values.tolist() == [1, 0]


def test_zip_files_that_cannot_be_read_are_to_be_unpacked(tmp_path):
    written(tmp_path / "train.zip", "cut short")
    with pytest.raises(InputError, match="Unpack its zip files"):
        DataSource(str(tmp_path)).open()


def test_a_file_that_is_no_image_is_not_answered(tmp_path):
    with pytest.raises(InputError, match=r"files\.csv is no image"):
        images_to_answer(DataSource(str(written(tmp_path / "files.csv", "a.png"))), None, None)


def test_an_annotation_file_is_read_by_its_header(tmp_path):
    put(tmp_path, "train/cat/a.png", "train/dog/b.png", "validation/images/c.png")
    written(tmp_path / "validation/boxes.csv", "filename,width,height,class\nc.png,4,4,dog\n")
    assert opened(tmp_path) == {name: ROWS[name] for name in ("train", "validation")}


def test_a_folder_of_images_with_an_annotation_file(tmp_path):
    put(tmp_path, "train/cat/a.png", "train/dog/b.png", "validation/images/c.png", "test/images/d.png")
    written(tmp_path / "validation/val_annotations.txt", "c.png\tdog\t0\t0\t3\t3\n")
    assert opened(tmp_path) == {name: ROWS[name] for name in ("train", "validation")}
    put(tmp_path, "validation/images/e.png")
    with pytest.raises(InputError, match=r"class of each file, such as e\.png"):
        opened(tmp_path)


def test_images_that_cannot_be_opened_are_never_dropped_unseen(tmp_path):
    put(tmp_path, "cat/a.png", "dog/b.png", "dog/c.HEIC", "dog/d.heic", "dog/Thumbs.db")
    with pytest.raises(InputError, match="holds 2 images that Pillow cannot open"):
        opened(tmp_path)


def test_downloads_are_images_whatever_they_are_called(tmp_path):
    put(tmp_path, "cat/a.png", "cat/3fa9c1", "dog/b.jpg_large", "dog/c.jpg.1", "dog/d.png")
    put(tmp_path, "cat/a.png~", "dog/d.png_original", "dog/d.bak")
    (tmp_path / "dog/LICENSE").write_text("Free to use")
    assert opened(tmp_path) == {
        "images": [("3fa9c1", "cat"), ("a", "cat"), ("b", "dog"), ("c.jpg", "dog"), ("d", "dog")]
    }


@pytest.mark.parametrize(("train", "test"), [(["Cat", "dog"], ["cat", "DOG"]), (["Maillot", "maillot"], ["maillot"])])
def test_splits_may_spell_a_class_folder_differently(tmp_path, train, test):
    write_image_folder(tmp_path, {"train": dict.fromkeys(train, 1), "test": dict.fromkeys(test, 1)})
    if len(list((tmp_path / "train").iterdir())) < len(train):
        pytest.skip("this file system ignores letter case")
    splits = DataSource(str(tmp_path)).open()
    names = splits["train"].features["label"].names
    assert len(names) == 2
    assert sorted(names[label].lower() for label in splits["test"]["label"]) == sorted(map(str.lower, test))


@pytest.mark.parametrize("other", ["CAFÉ", "cafe\N{COMBINING ACUTE ACCENT}"])
def test_two_spellings_in_a_table_of_paths_stop(tmp_path, other):
    write_image_folder(tmp_path, {".": {"img": 2}})
    (tmp_path / "train.csv").write_text(f"path,label\nimg/0.png,café\nimg/1.png,{other}\n", encoding="utf-8")
    with pytest.raises(InputError, match="Spell each class one way"):
        DataSource(str(tmp_path)).open()


def table_of(folder, name, cells):
    put(folder, *(f"{name}{row}.png" for row in range(len(cells))))
    lines = "".join(f'{name}{row}.png,"{cell}"\n' for row, cell in enumerate(cells))
    (folder / f"{name}.csv").write_text("path,labels\n" + lines)


@pytest.mark.parametrize(
    ("sky", "sea", "between"), [("sky", "sea", " | "), ("sky", "sea", ";"), ("sky", "sea", ", "), ("0", "1", "|")]
)
def test_a_table_may_list_several_tags_in_a_cell(tmp_path, sky, sea, between):
    table_of(tmp_path, "train", [sky, sea, sea + between + sky, "", "-100"])
    table_of(tmp_path, "val", [sea, sea])
    table_of(tmp_path, "test", ["", ""])
    rows = held_out_splits(DataSource(str(tmp_path)), Roles(), Task(("sky", "sea")), None, counted=True)
    assert rows.task.multi_label and rows.class_counts.tolist() == [2, 2]
    assert rows.calibration is None and rows.scored.labels(rows.task).tolist() == [[0, 1], [0, 1]]
    train = Split.of(DataSource(str(tmp_path)).open()["train"])
    assert train.labels(rows.task).tolist() == [[1, 0], [0, 1], [1, 1], [0, 0], [-100, -100]]


def test_a_comma_in_a_class_name_makes_no_tags(tmp_path):
    table_of(tmp_path, "train", names := ["tench, Tinca tinca", "crane", "crane, bird"])
    assert [label for _, label in opened(tmp_path)["train"]] == names
