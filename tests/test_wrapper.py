import copy
import warnings
from collections import namedtuple

import datasets
import pytest
import torch
from safetensors.torch import load, save
from support.data import swatch_split
from support.models import palette, palette_model, palette_processor, tiny_processor, tiny_timm, tiny_transformers
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader

import cda_plugin as cda
from cda_plugin.data.sources import DataSource

pytestmark = pytest.mark.filterwarnings("ignore::cda_plugin.CalibrationWarning")
CALIBRATION = {"temperature": [2.0, 1.5, 1.0], "bias": [0.0, 0.5, -1.0]}


def plain():
    return nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(), nn.Flatten(), nn.Linear(768, 3))


def logits_of(output):
    return getattr(output, "logits", output)


@pytest.fixture(params=[plain, tiny_timm, tiny_transformers])
def model(request):
    return request.param()


@pytest.fixture
def images():
    return torch.randn(40, 3, 16, 16)


def test_it_changes_no_logit_until_fitted_and_keeps_the_output_type(model, images):
    wrapper, raw = cda.CDATemperatureWrapper(model.eval()), model(images)
    assert torch.equal(logits_of(wrapper(images)), logits_of(raw))
    assert set(wrapper.parameters()) == set(model.parameters())
    wrapper.calibration = cda.Calibration(**CALIBRATION)
    assert type(wrapper(images)) is type(raw)
    for logits in (logits_of(wrapper(images)), wrapper(pixel_values=images).logits):
        assert_close(logits, wrapper.calibration(logits_of(raw)))
    labels = torch.arange(40) % 3
    output = wrapper(pixel_values=images, labels=labels)
    assert list(output) == ["loss", "logits"]
    assert_close(output.loss, nn.functional.cross_entropy(output.logits, labels))


def test_tuples_and_extra_fields_are_kept(images):
    wrapper = cda.CDATemperatureWrapper(tiny_transformers(), calibration=cda.Calibration(**CALIBRATION))
    output = wrapper(pixel_values=images, output_hidden_states=True)
    assert len(output.hidden_states) == 2
    assert_close(wrapper(images, return_dict=False)[0], output.logits)


class WithFeatures(nn.Module):
    def __init__(self, packed):
        super().__init__()
        self.packed, self.body, self.head = packed, nn.Sequential(nn.Flatten(), nn.Linear(768, 8)), nn.Linear(8, 3)

    def forward(self, images):
        return self.packed(features := self.body(images), self.head(features))


@pytest.mark.parametrize(
    ("packed", "place"),
    [(namedtuple("Output", ["features", "logits"]), 1), (lambda features, logits: (logits, features), 0)],
)
def test_the_logits_are_calibrated_and_the_features_beside_them_are_not(images, packed, place):
    model = WithFeatures(packed)
    raw, labels = model(images), torch.arange(40) % 3
    found = cda.CDATemperatureWrapper(model).fit([(images, labels)], "ts")(images)
    assert_close(found[place], cda.fit_calibration(raw[place], labels, method="ts")(raw[place]))
    assert type(found) is type(raw) and torch.equal(found[1 - place], raw[1 - place])


def test_features_in_front_of_the_logits_are_not_taken_for_them(images):
    with pytest.raises(cda.InputError, match="8 features before its 3 logits"):
        cda.CDATemperatureWrapper(WithFeatures(lambda *both: both)).fit([(images, torch.arange(40) % 3)])


@pytest.mark.parametrize("as_row", [lambda x, y: (x, y), lambda x, y: {"pixel_values": x, "labels": y, "id": 0}])
def test_fit_runs_once_and_leaves_the_model_as_it_was(model, images, as_row):
    labels = logits_of(model.eval()(images)).argmax(1)
    labels[:10] = 0
    expected = cda.fit_calibration(logits_of(model(images)), labels, [9, 3, 1])
    next(model.train().children()).eval()
    logits_of(model(images)).sum().backward()
    modes, state = [module.training for module in model.modules()], copy.deepcopy(model.state_dict())
    gradients, seen = [weight.grad.clone() for weight in model.parameters()], []
    model.register_forward_hook(lambda _, __, output: seen.append(len(logits_of(output))))

    wrapper = cda.CDATemperatureWrapper(model, [9, 3, 1])
    assert wrapper.fit(DataLoader(list(map(as_row, images, labels)), batch_size=16)) is wrapper
    assert seen == [16, 16, 8]
    assert [module.training for module in model.modules()] == modes
    assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert_close([weight.grad for weight in model.parameters()], gradients, rtol=0, atol=0)
    assert_close(wrapper.calibration.temperature, expected.temperature, rtol=1e-3, atol=0)


@pytest.mark.parametrize("streamed", [False, True])
def test_fit_on_images_uses_the_models_preprocessing_and_label_order(image_folder, streamed):
    model = tiny_transformers(id2label={0: "Dog", 1: "eel, moray", 2: "cat"}).eval()
    dataset = DataSource(str(image_folder)).open()["test"].cast_column("image", datasets.Image())
    wrapper = cda.CDATemperatureWrapper(model, image_processor=tiny_processor())
    wrapper.fit(dataset.to_iterable_dataset() if streamed else dataset, "bcts", batch_size=16)
    logits = model(**tiny_processor()(list(dataset["image"]), return_tensors="pt")).logits
    expected = cda.fit_calibration(logits, [[2, 0, 1][label] for label in dataset["label"]], method="bcts")
    assert_close(wrapper.calibration.probabilities(logits), expected.probabilities(logits), atol=1e-3, rtol=0)


def test_fit_takes_a_data_set_prepared_for_the_trainer(image_folder):
    dataset = DataSource(str(image_folder)).open()["test"].cast_column("image", datasets.Image())
    model = tiny_transformers(id2label={0: "dog", 1: "eel", 2: "cat"})
    fit = cda.CDATemperatureWrapper(model, image_processor=tiny_processor()).fit
    expected = fit(dataset, "bcts").calibration.bias

    def prepare(batch):
        return {**batch, **tiny_processor()(batch["image"], return_tensors="pt")}

    for prepared in (dataset.with_transform(prepare), dataset.map(prepare, batched=True)):
        assert_close(fit(prepared, "bcts").calibration.bias, expected, atol=1e-3, rtol=0)


def test_counted_classes_follow_the_labels_into_the_models_order(image_folder):
    splits, model = (DataSource(str(image_folder)).open(), tiny_transformers(id2label={0: "dog", 1: "eel", 2: "cat"}))
    for counts in (cda.count_classes(splits["train"]), [10, 4, 24]):
        wrapper = cda.CDATemperatureWrapper(model, counts, image_processor=tiny_processor())
        assert wrapper.fit(splits["test"]).calibration.class_counts.tolist() == [10, 4, 24]


def test_multi_hot_rows_of_another_width_are_not_read_as_ids(images):
    data = datasets.Dataset.from_dict({"pixel_values": images[:2].tolist(), "labels": [[0, 1, 1, 0]] * 2})
    with pytest.raises(ValueError, match="4 labels a row but the model has 3"):
        cda.CDATemperatureWrapper(tiny_timm()).fit(data)


def test_multi_hot_labels_give_a_sigmoid_calibration(images):
    rows = list(zip(images, (torch.rand(40, 3) < 0.4).float(), strict=True))
    calibration = cda.CDATemperatureWrapper(tiny_timm()).fit(DataLoader(rows, 16)).calibration
    assert (calibration.multi_label, calibration.center) == (True, False)


def test_the_state_dict_carries_the_calibration_through_safetensors(model, images):
    calibration = cda.Calibration(**CALIBRATION, center=False, method="vector", prior=[0.5, 0.3, 0.2])
    fresh = cda.CDATemperatureWrapper(copy.deepcopy(model)).eval()
    wrapper = cda.CDATemperatureWrapper(model, calibration=calibration).eval().to(memory_format=torch.channels_last)
    fresh.load_state_dict(load(save(wrapper.state_dict())))
    assert_close(fresh.calibration.state_dict(), calibration.state_dict())
    assert_close(logits_of(fresh(images)), logits_of(wrapper(images)))


def test_it_follows_devices_but_not_half_precision():
    wrapper = cda.CDATemperatureWrapper(tiny_timm(), calibration=cda.Calibration([1.001, 2, 3])).bfloat16()
    assert wrapper.calibration.temperature[0].item() == pytest.approx(1.001)
    assert wrapper.to("meta").calibration.temperature.is_meta
    assert wrapper.num_classes == 3
    assert not hasattr(wrapper, "forward_head")


def test_compile_and_export(model, images):
    wrapper = cda.CDATemperatureWrapper(model, calibration=cda.Calibration(**CALIBRATION)).eval()
    expected = logits_of(wrapper(images))
    torch.compiler.reset()
    assert_close(logits_of(torch.compile(wrapper, fullgraph=True, backend="aot_eager")(images)), expected)
    assert_close(logits_of(torch.export.export(wrapper, (images,), strict=False).module()(images)), expected)
    assert_close(
        torch.export.export(wrapper, (), {"pixel_values": images}, strict=False).module()(pixel_values=images)[
            "logits"
        ],
        expected,
    )


def test_wrong_options_are_refused_before_the_model_runs():
    def batches():
        raise AssertionError
        yield

    for options in ({"method": "tss"}, {"method": "cda-ts"}, {"target_prior": "flat"}, {"gama": 1}):
        with pytest.raises(cda.InputError):
            cda.CDATemperatureWrapper(plain()).fit(batches(), **options)


def test_a_new_fit_replaces_the_stored_one(tmp_path):
    model, split = palette_model(palette(3), list("abc")), swatch_split((palette(3) + 0.5) / 2, "abc", 30)
    wrapper = cda.CDATemperatureWrapper(model, image_processor=palette_processor())
    wrapper.fit(split, "vector").save_pretrained(tmp_path)
    expected = wrapper.fit(split, "ts").calibration.state_dict()
    for again in (cda.CDATemperatureWrapper.from_pretrained(tmp_path), cda.CDATemperatureWrapper(wrapper)):
        assert_close(again.fit(split, "ts").calibration.state_dict(), expected)


class Squeezing(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs).squeeze()


@pytest.mark.parametrize("classes", [1, 3])
def test_a_model_that_squeezes_its_output_is_calibrated_and_keeps_its_shape(classes):
    model, inputs = Squeezing(5, classes), 8 * torch.randn(193, 5)  # the last batch has one row
    logits = nn.functional.linear(inputs, model.weight, model.bias).detach()
    labels = (logits[:, 0] / 3).sigmoid().bernoulli() if classes == 1 else (logits / 3).softmax(1).multinomial(1)[:, 0]
    wrapper = cda.CDATemperatureWrapper(model).fit(torch.utils.data.TensorDataset(inputs, labels), "ts")
    expected = cda.fit_calibration(logits, labels, method="ts")(logits)
    assert_close(wrapper(inputs), expected.squeeze(), atol=1e-4, rtol=0)
    assert_close(wrapper(inputs[:1]), expected[0].squeeze(), atol=1e-4, rtol=0)
    loss = cda.metrics.nll(logits=expected, labels=labels)
    assert wrapper(inputs, labels=labels).loss.item() == pytest.approx(loss, rel=1e-4)


def test_saving_warns_if_the_model_was_trained_after_the_fit(model, images, tmp_path):
    wrapper = cda.CDATemperatureWrapper(model, image_processor=tiny_processor()).fit([(images, torch.arange(40) % 3)])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The model's weights")
        wrapper.save_pretrained(tmp_path / "fitted")
        cda.CDATemperatureWrapper.from_pretrained(tmp_path / "fitted", model).save_pretrained(tmp_path / "loaded")
        copy.deepcopy(wrapper).bfloat16().save_pretrained(tmp_path / "halved")
    next(model.parameters()).data += 0.1
    with pytest.warns(cda.CalibrationWarning, match="weights have changed since"):
        wrapper.save_pretrained(tmp_path / "stale")


def test_batches_of_arrays_and_an_empty_loss_in_front_give_the_same_fit():
    class Paired(nn.Linear):
        def forward(self, inputs):
            return None, super().forward(inputs)

    paired, inputs = Paired(5, 3), torch.randn(200, 5)
    logits = paired(inputs)[1].detach()
    labels = torch.distributions.Categorical(logits=3 * logits).sample()
    wrapper = cda.CDATemperatureWrapper(paired).fit([(inputs.numpy(), labels.numpy())], "ts")
    assert_close(wrapper(inputs)[1], cda.fit_calibration(logits, labels, method="ts")(logits))


def test_a_loader_without_batches_and_a_target_that_is_no_tensor_name_their_fix():
    rows = torch.utils.data.TensorDataset(torch.randn(9, 5), torch.arange(9) % 3)
    wrapper = cda.CDATemperatureWrapper(nn.Linear(5, 3))
    with pytest.raises(cda.InputError, match="Give it a batch_size"):
        wrapper.fit(DataLoader(rows, None))
    with pytest.raises(cda.InputError, match="target has type ndarray"):
        cda.BalancedSoftmaxLoss([3, 2, 1])(torch.randn(9, 3), rows.tensors[1].numpy())
