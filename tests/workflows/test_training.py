from support.commands import cda


def test_distill_needs_a_teacher(recipe, tmp_path):
    assert "'teacher' is missing" in cda("distill", recipe, "--output", tmp_path / "none").stderr
