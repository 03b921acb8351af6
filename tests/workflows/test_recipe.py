import pytest
from support.files import written

from cda_plugin import InputError
from cda_plugin.task import Task
from cda_plugin.workflows import load_recipe
from cda_plugin.workflows.evaluation import given_prior


def test_recipes_layer_defaults_yaml_and_flags(tmp_path):
    written(
        tmp_path / "base.yaml",
        "\ufeffDataset: d\r\nmodel: m\r\n\r\noutput: o\r\nlr: 1e-3\r\nmixed-precision: no\r\nepochs: 5\r\nflip: No\r\n",
    )
    recipe = written(tmp_path / "run.yaml", "extends: base.yaml\nepochs: 7\nloss: CDA-LS\n")
    config = load_recipe(recipe, ["--batch-size", "8", "--compile", "seed=3", "--model_args={depth: 2}"])
    assert (config.lr, config.mixed_precision, config.epochs, config.loss, config.flip) == (
        1e-3,
        "no",
        7,
        "cda-ls",
        False,
    )
    assert (config.batch_size, config.compile, config.seed, config.model_args) == (8, True, 3, {"depth": 2})
    for override, message in {"epoch=1": "Did you mean 'epochs'", "lr=fast": "'lr' is 'fast'"}.items():
        with pytest.raises(InputError, match=message):
            load_recipe(recipe, [override])
    for text, message in {
        "extends: run.yaml": "extends itself",
        "lr: 1\nlr: 2": "line 2",
        "a: !!python/name:os.system": "not valid",
    }.items():
        with pytest.raises(InputError, match=message):
            load_recipe(written(recipe, text))


def test_a_prior_may_be_a_mapping(tmp_path):
    recipe = written(tmp_path / "run.yaml", "extends: pretrained\ntarget_prior: {'b, c': 3, a: 1}\n")
    assert given_prior(load_recipe(recipe), Task.of(2, ["a", "b, c"])).tolist() == [1, 3]
