import pytest
from support.files import SAVED_AS, written

from cda_plugin import InputError
from cda_plugin.io.class_values import read_class_values
from cda_plugin.task import Task

NAMES = ["cat", "big dog", "NA"]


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
        str(written(tmp_path / "c.csv", SAVED_AS[form](text))), Task.of(3, NAMES), "counts"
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
    assert read_class_values(
        str(written(tmp_path / "c.json", text)), Task.of(3, NAMES), "counts"
    ).tolist() == [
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
        ("c.csv", "1,9\n2,5\n3,1\n", "'3' in .* match no"),
        ("c.json", '{"cat": 1, "cat": 2, "NA": 1, "big dog": 1}', "repeats 'cat'"),
        ("c.json", "[1, 2, -3]", "holds -3"),
        ("c.json", "[1, 2,", "Cannot read"),
    ],
)
def test_unclear_counts_are_named(tmp_path, file, text, message):
    with pytest.raises(InputError, match=message):
        read_class_values(str(written(tmp_path / file, text)), Task.of(3, NAMES), "counts")
