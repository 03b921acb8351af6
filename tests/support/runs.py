import json

from safetensors.torch import load_file

from support.commands import cda


def outcome(folder):
    return load_file(folder / "model/model.safetensors"), json.loads((folder / "report.json").read_text())


def run(recipe, output, *overrides, command="train"):
    result = cda(command, recipe, "--output", output, *overrides)
    assert result.exit_code == 0, result.stderr
    return outcome(output)
