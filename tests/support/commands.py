import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from cda_plugin.cli import app

ROOT = Path(__file__).parents[2]


def cda(*arguments):
    """Run the command in this process. Anything that would print a traceback is raised."""
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def environment():
    paths = filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
    return os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(paths)}


def python(*arguments, processes=1, **variables):
    launcher = []
    if processes > 1:
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        launcher = ["-m", "torch.distributed.run", f"--nproc_per_node={processes}"]
        launcher += ["--master_addr=127.0.0.1", f"--master_port={port}"]
        variables |= {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    command = [sys.executable, *launcher, *map(str, arguments)]
    result = subprocess.run(
        command, env=environment() | variables, capture_output=True, text=True, timeout=600, check=False
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout


def reported(command, output, *arguments):
    """The `report.json` of a command that must succeed."""
    result = cda(command, *arguments, "--output", output)
    assert result.exit_code == 0, result.stderr
    return json.loads((output / "report.json").read_text())


def refusal(command, output, *arguments):
    """The one line of a command that must stop, and leave nothing."""
    result = cda(command, *arguments, "--output", output)
    assert result.exit_code == 1, result.stdout
    assert not output.exists()
    return result.stderr.splitlines()[-1]


def suggested_map(message):
    return json.loads(message[message.index("{") :])
