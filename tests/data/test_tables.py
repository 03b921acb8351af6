"""Folders of images with a table of labels, as competitions and labelling tools hand them out."""

import datasets
import pytest
import torch
from PIL import Image
from support.commands import reported
from support.data import swatches
from support.files import SAVED_AS, written
from support.models import palette, save_palette_model

from cda_plugin import CalibrationWarning, InputError
from cda_plugin.data.roles import Roles, held_out_splits, unlabelled_split
from cda_plugin.data.sources import DataSource
from cda_plugin.task import Task
from cda_plugin.training.rows import Cuts, training_rows

NAMES = ["red", "green", "blue"]
CLASSES = [[NAMES[row % 3]] for row in range(21)]
TAGS = [[name for bit, name in enumerate(NAMES) if row % 7 + 1 >> bit & 1] for row in range(21)]


def put(folder, rows=21, first=0):
    """Image n is filled with n, so that it shows which file was read."""
    folder.mkdir(parents=True, exist_ok=True)
    for row in range(rows):
        Image.new("L", (4, 4), first + row).save(folder / f"a{row}.png")


def lines(header, row, labels=CLASSES):
    return "\n".join([header, *(row(f"a{number}", tags) for number, tags in enumerate(labels))])


def marks(tags, between=","):
    return between.join(str(int(name in tags)) for name in NAMES)


def ids(tags, between):
    return between.join(str(NAMES.index(tag)) for tag in reversed(tags))


def learnt(folder, **columns):
    """The labels that training gets for each image, by name, or through NAMES where they are ids."""
    train, rows = training_rows(DataSource(str(folder), **columns), Roles(**columns), Cuts(cross_fit=True))
    task, found = rows.task, {}
    names = task.names if task.named else NAMES
    for split in (train, rows.scored):
        labels = split.labels(task)
        hot = labels if task.multi_label else torch.nn.functional.one_hot(labels, task.classes)
        for path, row in zip(split.dataset[split.image_column], hot.tolist(), strict=True):
            image = Image.open(path["path"] if isinstance(path, dict) else path)
            found[image.getpixel((0, 0))] = {name for name, has in zip(names, row, strict=True) if has == 1}
    return [found[number] for number in sorted(found)]


LAYOUTS = {
    "ids without a suffix": ("train.csv", "train", "id,label", lambda n, t: f"{n},{t[0]}", CLASSES),
    "any name for the only column": ("labels.csv", "train", "id,breed", lambda n, t: f"{n},{t[0]}", CLASSES),
    "another folder": ("train.csv", "train_images", "id_code,grade", lambda n, t: f"{n},{ids(t, '')}", CLASSES),
    "pandas' index": ("train.csv", "train", ",file,species", lambda n, t: f"{n[1:]},{n}.png,{t[0]}", CLASSES),
    "no header": ("train.csv", "train", "", lambda n, t: f"{n}.png,{t[0]}", CLASSES),
    "np.savetxt": ("train.csv", "train", "id,label", lambda n, t: f"{n},{NAMES.index(t[0]):.18e}", CLASSES),
    "one-hot columns": ("train.csv", "train", "image,red,green,blue", lambda n, t: f"{n},{marks(t)}", CLASSES),
    "tag columns": ("train/_classes.csv", "train", "file,red,green,blue", lambda n, t: f"{n}.png,{marks(t)}", TAGS),
    "marked columns": (
        "train.csv", "train", "file,age,label_red,label_green,label_blue", lambda n, t: f"{n}.png,50,{marks(t)}", TAGS
    ),
    "spaces": ("train.csv", "train", "image_name,tags", lambda n, t: f"{n},{' '.join(t)}", TAGS),
    "spaced ids": ("train.csv", "train", "Id,Target", lambda n, t: f"{n},{ids(t, ' ')}", TAGS),
    "ids and commas": ("train.csv", "train", "id,labels", lambda n, t: f'{n},"{ids(t, ",")}"', TAGS),
    "Python's lists": ("train.csv", "train", "id,labels", lambda n, t: f'{n},"{t}"', TAGS),
    "NumPy's rows": ("train.csv", "train", "id,labels", lambda n, t: f"{n},[{marks(t, '. ')}.]", TAGS),
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_image_gets_the_labels_of_its_row(tmp_path, layout):
    table, images, header, row, labels = LAYOUTS[layout]
    put(tmp_path / images)
    put(tmp_path / images.replace("train", "test"), 5, first=100)  # under the same names
    written(tmp_path / table, lines(header, row, labels))
    written(tmp_path / "sample_submission.csv", lines(header, row, labels[:1] * 5))
    assert learnt(tmp_path) == list(map(set, labels))


@pytest.mark.parametrize("form", [form for form in SAVED_AS if form != "upper case"])
def test_columns_of_tags_however_they_are_saved(tmp_path, form):
    put(tmp_path / "train")
    text = lines("image,red,green,blue", lambda n, t: f"{n},{marks(t, '.0,')}.0", TAGS)
    written(tmp_path / "train.csv", SAVED_AS[form](text + "\n"))
    assert learnt(tmp_path) == list(map(set, TAGS))


def test_the_user_chooses_among_several_columns(tmp_path):
    put(tmp_path / "skin_images_part_1", 21)
    (tmp_path / "skin_images_part_2").mkdir()
    (tmp_path / "skin_images_part_1/a3.png").rename(tmp_path / "skin_images_part_2/a3.png")
    text = lines("lesion_id,image_id,dx,red,green,blue", lambda n, t: f"a0,{n},{t[0]},{marks(t)}", TAGS)
    written(tmp_path / "skin.csv", text)
    with pytest.raises(InputError, match=r"which column of .*skin\.csv has labels.*'dx', 'red'"):
        learnt(tmp_path)
    assert len(unlabelled_split(DataSource(str(tmp_path)), None)) == 21
    assert learnt(tmp_path, label_column="DX") == [{tags[0]} for tags in TAGS]
    assert learnt(tmp_path, label_column="red,g*,blue", image_column="image_id") == list(map(set, TAGS))
    with pytest.raises(InputError, match=r"'dx' .* holds more than 0 and 1"):
        learnt(tmp_path, label_column="dx,red")
    with pytest.raises(InputError, match="no column 'diagnosis'"):
        learnt(tmp_path, label_column="diagnosis")


def test_a_test_table_without_labels_gives_none(tmp_path):
    put(tmp_path / "train")
    put(tmp_path / "test", 5, first=100)
    written(tmp_path / "train.csv", lines("id,site,target", lambda n, t: f"{n},arm,{t[0]}"))
    written(tmp_path / "test.csv", lines("id,site", lambda n, t: f"{n},arm", CLASSES[:5]))
    assert learnt(tmp_path) == list(map(set, CLASSES))


def test_a_missing_image_is_not_taken_from_another_split(tmp_path):
    put(tmp_path / "train_images")
    put(tmp_path / "test_images", 5, first=100)
    (tmp_path / "train_images/a2.png").unlink()
    written(tmp_path / "train.csv", lines("id,label", lambda n, t: f"{n},{t[0]}"))
    with pytest.raises(InputError, match="row 3: there is no image"):
        learnt(tmp_path)


def test_a_name_that_fits_two_images_stops(tmp_path):
    put(tmp_path / "photos")
    put(tmp_path / "masks", first=100)
    written(tmp_path / "train.csv", lines("id,label", lambda n, t: f"{n},{t[0]}"))
    with pytest.raises(InputError, match=r"row 1, could mean .*masks.*photos"):
        learnt(tmp_path)
    written(tmp_path / "train.csv", lines("id,label", lambda n, t: f"photos/{n},{t[0]}"))
    assert learnt(tmp_path) == list(map(set, CLASSES))


def test_an_image_with_a_row_for_each_tag_stops(tmp_path):
    put(tmp_path / "train")
    written(tmp_path / "train.csv", lines("file,label", lambda n, t: "\n".join(f"{n}.png,{tag}" for tag in t), TAGS))
    with pytest.raises(InputError, match=r"a2\.png is listed with the labels 'red' and 'green'"):
        learnt(tmp_path)


@pytest.mark.parametrize("folders", [("train", "test"), ("train", "test1"), ("train_images", "val_images"), ("train",)])
def test_folders_of_splits_are_never_classes(tmp_path, folders):
    for name in folders:
        put(tmp_path / name)
    with pytest.raises(InputError, match="The images have no labels"):
        learnt(tmp_path)


@pytest.mark.parametrize("names", [("cat_images", "dog_images"), ("part_1", "part_2"), ("test_tube", "train")])
def test_class_folders_stay_classes_beside_other_tables(tmp_path, names):
    for number, name in enumerate(names):
        put(tmp_path / name, 10, first=10 * number)
    written(tmp_path / "classes.csv", "id,label\na0,cat\na1,dog\n")
    written(tmp_path / "credits.csv", f"file,author\n{names[0]}/a0.png,Kim\n")
    with pytest.warns(CalibrationWarning, match=r"folders are read as the classes\. If .*credits\.csv"):
        assert learnt(tmp_path) == [{names[0]}] * 10 + [{names[1]}] * 10


@pytest.mark.parametrize("above", ["images", "pets", "train"])
def test_a_table_of_folds_gives_no_labels_to_class_folders(tmp_path, above):
    for number, name in enumerate(("cat", "dog")):
        put(tmp_path / above / name, 10, first=10 * number)
    written(tmp_path / "folds.csv", f"path,fold\n{above}/cat/a0.png,0\n{above}/cat/a1.png,1\n")
    with pytest.warns(CalibrationWarning, match="folders are read as the classes"):
        assert learnt(tmp_path) == [{"cat"}] * 10 + [{"dog"}] * 10


def test_a_column_that_is_asked_for_overrules_any_folders(tmp_path):
    put(tmp_path / "train/north")
    put(tmp_path / "train/south", 1, first=100)
    written(tmp_path / "train.csv", lines("path,label", lambda n, t: f"north/{n}.png,{t[0]}"))
    assert learnt(tmp_path, label_column="label") == list(map(set, CLASSES))


def test_multi_hot_cells_are_not_the_names_of_numbered_tags(tmp_path):
    put(tmp_path / "test", 2)
    written(tmp_path / "test.csv", 'file,label\na0.png,"[0, 0, 1]"\na1.png,"[1, 0, 1]"\n')
    rows = held_out_splits(DataSource(str(tmp_path)), Roles(), Task(("0", "1", "2"), True), None, counted=False)
    assert rows.scored.labels(rows.task).tolist() == [[0, 0, 1], [1, 0, 1]]


@pytest.mark.parametrize(
    "names",
    [
        ["orange", "juice", "orange juice"],
        [f"{rank} of {suit}" for rank in "23456" for suit in ("clubs", "hearts", "spades")],
        ["5100", "61", "7100"],
        ["1", "2", "3"],
    ],
)
def test_these_are_classes_under_their_own_names(tmp_path, names):
    labels = [[name] for name in names * 7]
    put(tmp_path / "train", len(labels))
    written(tmp_path / "train.csv", lines("file,label", lambda n, t: f"{n}.png,{t[0]}", labels))
    assert learnt(tmp_path) == list(map(set, labels))


@pytest.mark.parametrize("names", [("a|b", "a", "b"), ("1", "10", "2")])
def test_a_model_that_has_these_classes_decides(tmp_path, names):
    put(tmp_path / "test", 3)
    written(tmp_path / "test.csv", lines("file,label", lambda n, t: f"{n}.png,{t}", names))
    rows = held_out_splits(DataSource(str(tmp_path)), Roles(), Task(names), None, counted=False)
    assert rows.scored.labels(rows.task).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("cells", "message"), [("a a", "fewer than two classes"), ("1 -1", "holds -1 and 1")])
def test_training_needs_two_classes(tmp_path, cells, message):
    put(tmp_path / "train", 60)
    written(tmp_path / "train.csv", lines("file,label", lambda n, t: f"{n}.png,{t}", cells.split() * 30))
    with pytest.raises(InputError, match=message):
        learnt(tmp_path)


def test_tags_in_the_text_of_any_data_set(tmp_path):
    put(tmp_path / "images")
    rows = {"image": [str(tmp_path / f"images/a{row}.png") for row in range(21)], "labels": list(map("|".join, TAGS))}
    datasets.DatasetDict(train=datasets.Dataset.from_dict(rows)).save_to_disk(tmp_path / "saved")
    assert learnt(tmp_path / "saved") == list(map(set, TAGS))


def test_a_command_scores_the_column_that_it_is_given(tmp_path):
    colours, text = palette(3), "id,site,colour\n"
    (tmp_path / "data/test_images").mkdir(parents=True)
    for name, colour in zip(NAMES, colours, strict=True):
        for number, image in enumerate(swatches(colour, 10)):
            image.save(tmp_path / f"data/test_images/{name[0]}{number}.png")
            text += f"{name[0]}{number},north,{name}\n"
    written(tmp_path / "data/test.csv", text)
    model = save_palette_model(tmp_path / "model", colours, NAMES)
    given = ("--model", model, "--dataset", tmp_path / "data", "--label-column", "colour")
    assert reported("evaluate", tmp_path / "out", *given)["before"]["accuracy"] == 1
