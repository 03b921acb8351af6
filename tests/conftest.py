import json
import os
import threading
import uuid
from http.server import ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, settings
from support.commands import python
from support.hub import TOKEN, Handler
from support.models import TINY_VIT

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Workers that each start a thread for every core, in torch and in BLAS, run many times slower."""
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def fresh_state(tmp_path_factory, monkeypatch):
    from accelerate.state import AcceleratorState

    features = str(tmp_path_factory.getbasetemp() / f"assets-{uuid.uuid4().hex}")
    monkeypatch.setenv("HF_ASSETS_CACHE", features)
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", features)
    torch.manual_seed(0)
    with mock.patch.dict(os.environ):  # older Trainers leave their precision there
        yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="session")
def shared_data():
    if "CDA_TEST_DATA" not in os.environ:
        pytest.skip("set CDA_TEST_DATA to the folder of benchmark data")
    return Path(os.environ["CDA_TEST_DATA"])


@pytest.fixture(scope="session")
def image_folder(tmp_path_factory):
    from support.data import write_image_folder

    return write_image_folder(tmp_path_factory.mktemp("data") / "pets")


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """A timm model that knows the pets by their colour, with its classes in another order than the folder."""
    from support.models import save_colour_model

    return save_colour_model(tmp_path_factory.mktemp("models") / "colours", ["dog", "eel", "cat"])


@pytest.fixture
def recipe(tmp_path, image_folder):
    settings = {
        "dataset": str(image_folder),
        "model": "vit_tiny_patch16_224",
        "model_args": TINY_VIT,
        "mode": "scratch",
    }
    settings |= {
        "image_size": 16,
        "epochs": 3,
        "batch_size": 11,
        "optimizer": "momentum",
        "lr": 0.02,
        "eval_batch_size": 4,
    }
    (tmp_path / "recipe.yaml").write_text(json.dumps(settings))
    return tmp_path / "recipe.yaml"


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos = {}
        server.environment = environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_TOKEN": TOKEN,
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "home/hub"),
            "HF_HUB_DISABLE_XET": "1",
        }
        server.run = lambda script, **more: json.loads(python("-c", script, **environment | more).splitlines()[-1])
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
