import pytest

from cda_plugin import InputError
from cda_plugin._core.files import staged_folder


@pytest.mark.parametrize("exists", [False, True])
def test_a_second_writer_stops_and_the_first_is_undisturbed(exists, tmp_path):
    if exists:
        (tmp_path / "out").mkdir()
    with staged_folder(tmp_path / "out") as scratch:
        (scratch / "first").touch()
        for _ in range(2):
            with pytest.raises(InputError, match="Another run is writing"), staged_folder(tmp_path / "out"):
                pass
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "first"]


@pytest.mark.parametrize("stale", [".out.partial", "out/.output.partial", "out/.output.1a2b3c4d.partial"])
def test_what_a_killed_run_left_is_replaced(stale, tmp_path):
    (tmp_path / stale / "model").mkdir(parents=True)
    (tmp_path / ".out.lock").touch()
    with staged_folder(tmp_path / "out") as scratch:
        (scratch / "new").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "new"]
