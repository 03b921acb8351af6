import pandas as pd
import pytest
from support.files import SAVED_AS, written

from cda_plugin import InputError
from cda_plugin.io.class_values import read_class_values, read_label_map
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
    ["[500, 50, 5]", '\ufeff{"2": 5, "0": 500, "1": 50}', '{"class_counts": {"Cat": 500, "na": "5", "big dog": 50}}'],
)
def test_counts_in_json(tmp_path, text):
    assert read_class_values(str(written(tmp_path / "c.json", text)), Task.of(3, NAMES), "counts").tolist() == [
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


SERIES = pd.Series({"NA": 5, "cat": 500, "big dog": 50})


@pytest.mark.parametrize("form", ["clean", "semicolons", "title", "blank rows"])
@pytest.mark.parametrize(
    "text",
    [
        SERIES.to_csv(),
        SERIES.rename("count").to_csv(),
        SERIES.rename("count").rename_axis("label").reset_index().to_csv(),
        SERIES.rename("total").rename_axis("species").reset_index().to_csv(),
        SERIES.to_frame().T.to_csv(),
        SERIES.to_frame().T.to_csv(index=False),
        pd.Series({2: 5, 0: 500, 1: 50}).to_csv(),
        pd.DataFrame({"label": [2, 0, 1], "count": [5, 500, 50]}).to_csv(),
        "2,0,1\n5,500,50\n",
        "500,50,5\n",
    ],
)
def test_counts_as_pandas_writes_them(tmp_path, text, form):
    file = written(tmp_path / "c.csv", SAVED_AS[form](text))
    assert read_class_values(str(file), Task.of(3, NAMES), "counts").tolist() == [500, 50, 5]


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize(
    "text", ["data,model\na,NA\nb,cat\nc,1\n", "a,2\nb,0\nc,big dog\n", ",from,to\n0,a,2\n1,b,0\n2,c,1\n"]
)
def test_label_maps(tmp_path, text, form):
    label_map = read_label_map(written(tmp_path / "map.csv", SAVED_AS[form](text)))
    assert Task.of(3, NAMES).matched(list("abc"), label_map).data_classes == {"a": 2, "b": 0, "c": 1}


def test_shares_typed_as_percentages():
    assert read_class_values("90%, 9.5%,.5%", Task.of(3, NAMES), "prior").tolist() == pytest.approx([0.9, 0.095, 0.005])


@pytest.mark.parametrize(
    "typed", ["NA=5, Cat=500,big dog = 50", "2=500%,0=50000%,1=5000%", '{"na": 5, "cat": 500, "big dog": 50}']
)
def test_typed_amounts_go_by_name_or_id(typed):
    assert read_class_values(typed, Task.of(3, NAMES), "counts").tolist() == [500, 50, 5]


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("cat=5,NA=1", "counts lacks 'big dog'"),
        ("cat=5,cat=3,NA=1", "counts repeats 'cat'"),
        ("cat=5,3,1", "or type numbers such as"),
        ("{cat: 5", "Cannot read counts"),
    ],
)
def test_typed_amounts_that_are_unclear_are_refused(typed, said):
    with pytest.raises(InputError, match=said):
        read_class_values(typed, Task.of(3, NAMES), "counts")
