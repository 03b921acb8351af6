"""The real client against a loopback server. It reads its endpoint on import, so it runs in a subprocess."""

import json
import threading
from http.server import ThreadingHTTPServer

import pytest
from huggingface_hub import ModelCard
from support.commands import python
from support.hub import TOKEN, Handler


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos = {}
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_TOKEN": TOKEN,
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "home/hub"),
            "HF_HUB_DISABLE_XET": "1",
        }
        server.run = lambda script: json.loads(python("-c", script, **environment).splitlines()[-1])
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_pushed_models_load_by_id_in_every_way(hub):
    results = hub.run("""
import json, numpy, torch, cda_plugin as cda
from huggingface_hub import ModelCard
from transformers import pipeline
from cda_plugin.models.loading import adapter_for
from support.data import picture
from support.models import tiny_processor, tiny_timm, tiny_transformers
image, results = picture([0], numpy.random.default_rng(0)), []
for name, model, processor in (("timm", tiny_timm(), None), ("vit", tiny_transformers(), tiny_processor())):
    calibration = cda.Calibration([2, 1.5, 1], [0, 1, -1])
    wrapper = cda.CDATemperatureWrapper(model, calibration=calibration, image_processor=processor)
    wrapper.push_to_hub(name)
    pixels = adapter_for(model, processor).preprocess([image])
    pixels = pixels["pixel_values"] if processor else pixels
    snippet = {"image": image}
    exec(ModelCard.load(f"me/{name}").text.split("```python")[1].split("```")[0], snippet)
    piped = pipeline("image-classification", f"me/{name}", device="cpu")(image)
    piped.sort(key=lambda result: result["label"])
    loaded = cda.CDATemperatureWrapper.from_pretrained(f"me/{name}", revision="main")
    ours = [each(pixel_values=pixels).logits.softmax(1)[0].tolist() for each in (wrapper, loaded)]
    results.append([*ours, snippet["probabilities"][0].tolist(), [result["score"] for result in piped]])
print(json.dumps(results))
""")
    for expected, *others in results:
        assert others == [pytest.approx(expected, abs=1e-5)] * 3
    assert {name: (repo.private, repo.commits) for name, repo in hub.repos.items()} == dict.fromkeys(
        ["me/timm", "me/vit"], (True, ["main"])
    )


def test_the_command_pushes_and_fails_cleanly(hub, image_folder, model_folder, tmp_path):
    results = hub.run(f"""
import json, os
from support.commands import cda
def push(output, repo, *more):
    result = cda("calibrate", "--model", {str(model_folder)!r}, "--dataset", {str(image_folder)!r},
                 "--output", {str(tmp_path)!r} + "/" + output, "--push-to-hub", repo, *more)
    return result.exit_code, result.stderr.splitlines()[-1] if result.exit_code else result.stdout
results = {{name: push(name, "me/" + name) for name in ("error", "drop", "bad name")}}
results["good"] = push("good", "me/good", "--public", "--revision", "next", "--create-pr")
os.environ["HF_TOKEN"] = "hf_wrong"
results["token"] = push("token", "me/token")
print(json.dumps(results))
""")
    for name, message in {"token": "did not accept the token", "bad name": "not a valid repo name"}.items():
        assert results[name][0] == 1
        assert message in results[name][1]
        assert not (tmp_path / name).exists()
    for name in ("error", "drop"):
        assert results[name][0] == 1
        assert f"Retry with: hf upload me/{name}" in results[name][1]
        assert (tmp_path / name / "model/model.safetensors").read_bytes() == (
            tmp_path / "good/model/model.safetensors"
        ).read_bytes()
        assert not hub.repos[f"me/{name}"].files

    repo = hub.repos["me/good"]
    assert (results["good"][0], repo.private, repo.commits) == (0, False, ["next?create_pr=1"])
    assert set(repo.files) == {
        "README.md",
        "calibration.json",
        "calibration.safetensors",
        "config.json",
        "model.safetensors",
        "reliability.png",
    }
    for secret in (TOKEN, str(tmp_path.parent)):
        assert not any(secret.encode() in content for content in repo.files.values())
    card, report = (
        ModelCard(repo.files["README.md"].decode()),
        json.loads((tmp_path / "good/report.json").read_text()),
    )
    assert {result.metric_type: result.metric_value for result in card.data.eval_results}["nll"] == report["after"][
        "nll"
    ]
    assert card.data.base_model is None
