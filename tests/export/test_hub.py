"""The real client against a loopback server. It reads its endpoint on import, so it runs in a subprocess."""

import json

import pytest
from huggingface_hub import ModelCard
from support.data import write_swatches
from support.hub import COMMIT, TOKEN, Repo
from support.models import palette, save_palette_model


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


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_push_replaces_the_old_model_waits_out_errors_and_respects_privacy(hub):
    stale = [
        "adapter_config.json",
        "adapter_model.safetensors",
        "pytorch_model.bin",
        "model-00001-of-00002.safetensors",
    ]
    hub.repos["me/lora"] = Repo(
        True, dict.fromkeys([*stale, "notes.txt", "runs/adapter_config.json"], b"{}"), hiccups=[429, 503]
    )
    hub.repos["me/open"], hub.repos["me/refused"] = Repo(False), Repo(False)
    refusal = hub.run("""
import json, pytest, cda_plugin as cda
from support.models import tiny_timm
wrapper = cda.CDATemperatureWrapper(tiny_timm(), calibration=cda.Calibration([2, 1.5, 1]))
wrapper.push_to_hub("me/lora", private=True, commit_message="Refit")
with pytest.warns(cda.CalibrationWarning, match="is public"):
    wrapper.push_to_hub("me/open")
refusal = pytest.raises(cda.InputError, wrapper.push_to_hub, "me/refused", private=True)
print(json.dumps(str(refusal.value)))
""")
    repo = hub.repos["me/lora"]
    assert (repo.commits, repo.messages) == (["main"], ["Refit"])
    assert set(repo.files) == set(hub.repos["me/open"].files) | {"notes.txt", "runs/adapter_config.json"}
    assert "exists and is public" in refusal
    assert not hub.repos["me/refused"].files


def test_a_pinned_model_takes_everything_from_its_revision_and_nothing_needless(hub, tmp_path):
    old, names = "ab" * 20, list("abc")
    pinned = files_in(save_palette_model(tmp_path / "old", palette(3), names))
    latest = files_in(save_palette_model(tmp_path / "new", 0.9 * palette(3), names))
    latest["preprocessor_config.json"] = pinned["preprocessor_config.json"].replace(b": 8", b": 24")
    pinned |= dict.fromkeys(["checkpoint-9/model.safetensors", "pytorch_model.bin", "onnx/config.json"], b"x")
    pinned["README.md"] = b"---\nlicense: Acme Research Licence\nlicense_link: LICENSE\n---\n"
    hub.repos["me/base"] = repo = Repo(False, latest, older={old: pinned}, hiccups=[503])
    data = write_swatches(tmp_path / "data", palette(3), names)
    hub.run(f"""
import cda_plugin as cda, transformers
from support.commands import cda as command
options = ["--model-revision", "{old}", "--dataset", {str(data)!r}, "--output", {str(tmp_path / "out")!r}]
assert command("calibrate", "--model", "me/base", *options).exit_code == 0
for revision in ("main", "{old}"):
    model = transformers.AutoModelForImageClassification.from_pretrained("me/base", revision=revision)
    wrapper = cda.CDATemperatureWrapper(model, calibration=cda.Calibration([1, 2, 3]))
    wrapper.save_pretrained({str(tmp_path)!r} + "/" + revision)
print(0)
""")
    for folder, side in {"out/model": 8, old: 8, "main": 24}.items():
        assert json.loads((tmp_path / folder / "preprocessor_config.json").read_text())["size"]["height"] == side
    assert json.loads((tmp_path / "out/report.json").read_text())["commits"]["model"] == old
    assert set(repo.downloaded) == {"config.json", "model.safetensors", "preprocessor_config.json", "README.md"}
    card = ModelCard.load(tmp_path / "out/model/README.md").data
    assert (card.license, card.license_name, card.license_link) == ("other", "acme-research-licence", None)


def test_a_model_that_timm_cached_works_offline(hub, model_folder, image_folder, tmp_path):
    hub.repos["me/pets"] = Repo(False, files_in(model_folder) | {"README.md": b"not cached"})
    hub.run("import timm; timm.create_model('hf-hub:me/pets', pretrained=True); print(0)")
    report = hub.run(
        f"""
import json
from cda_plugin.workflows import CalibrateConfig, calibrate
config = CalibrateConfig(model="me/pets", dataset={str(image_folder)!r}, output={str(tmp_path / "out")!r})
print(json.dumps(calibrate(config).to_dict()))
""",
        HF_HUB_OFFLINE="1",
    )
    assert report["before"]["accuracy"] > 0.6
    assert report["commits"]["model"] == COMMIT
