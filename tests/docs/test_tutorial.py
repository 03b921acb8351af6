"""The tutorial, word for word, with a loopback Hub for the push. It must print what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support.commands import ROOT, environment
from support.manual import blocks

NUMBER = re.compile(r"\d+(?:\.\d+)?")


def assert_shows(printed, shown):
    """Each shown line is printed, in order, with nearly the same numbers."""
    waiting = (" ".join(line.split()) for line in printed.splitlines())
    for line in filter(None, (" ".join(line.split()) for line in shown.replace("...", "").splitlines())):
        found = next((each for each in waiting if NUMBER.sub("#", each) == NUMBER.sub("#", line)), None)
        assert found is not None, f"{line!r} is not in:\n{printed}"
        # Other library versions move the logits a little, and ECE jumps when a row crosses a bin's edge.
        slack = 0.05 if "ECE" in line else 0.03
        assert [*map(float, NUMBER.findall(found))] == pytest.approx([*map(float, NUMBER.findall(line))], rel=slack)


def test_the_tutorial(shared_data, hub, tmp_path):
    (tmp_path / "uoft-cs").mkdir()
    (tmp_path / "uoft-cs/cifar100").symlink_to(shared_data / "cifar100-lt")  # it has the whole test split
    variables = environment() | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = ""
    for language, text in blocks(ROOT / "docs/tutorial.md"):
        if language == "text":
            assert_shows(printed, text)
            continue
        command = [sys.executable, "-c", text] if language == "python" else ["bash", "-ec", text]
        own = variables | hub.environment if "--push-to-hub" in text else variables
        result = subprocess.run(command, cwd=tmp_path, env=own, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        printed = result.stdout

    repo = hub.repos["me/animals"]
    assert repo.private
    assert b"shortlist_thresholds" in repo.files["README.md"]
    pushed = safetensors.torch.load(repo.files["model.safetensors"])
    trained = safetensors.torch.load_file(tmp_path / "animals/model/model.safetensors")
    torch.testing.assert_close(pushed, trained, atol=1e-3, rtol=1e-3)
