import pytest
from PIL import Image
from support.files import written

from cda_plugin import InputError
from cda_plugin.data.sources import DataSource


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
