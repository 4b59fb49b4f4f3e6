"""Python names are not the file format, and an unknown key in a file is an error."""

import json
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from pydantic import Field

import gnnlit
from gnnlit import GnnlitError, Settings
from gnnlit.nn import Encoder, Sizes
from gnnlit.nn.rgcn import RGCN
from gnnlit.storage import loading
from gnnlit.storage.schema import weights
from gnnlit.storage.schema.base import StoredRecord
from gnnlit.storage.schema.settings import SETTING_KEYS
from gnnlit.training import create_trainer

from ..cli.conftest import reset_plugins  # noqa: F401
from .editing import edit_file_entry
from .format2_queries import run_queries
from .test_format2 import DATA_DIRECTORY, FORMAT2_DIRECTORY, OPTIONS

FORMAT2_WEIGHT_KEYS = json.loads((FORMAT2_DIRECTORY / "weight_keys.json").read_text())
FORMAT2_RUN_PATH = FORMAT2_DIRECTORY / "reranked/finished"


@pytest.fixture(scope="module")
def current_run_path(tmp_path_factory):
    """A run of the current format, with the data and settings of the format-2 run `reranked`."""
    settings = json.loads((FORMAT2_RUN_PATH / "run.json").read_text())["settings"]
    output_directory = tmp_path_factory.mktemp("current")
    gnnlit.train(DATA_DIRECTORY / "links.csv", out=output_directory, **settings | OPTIONS)
    return output_directory


def list_json_keys(value, prefix=""):
    """Return the path of every key in a JSON value. The items of a list share one path."""
    if isinstance(value, list):
        return {key for item in value for key in list_json_keys(item, prefix)}
    keys = set()
    for key, item in value.items() if isinstance(value, dict) else ():
        keys |= {prefix + key} | list_json_keys(item, f"{prefix}{key}.")
    return keys


def list_stored_keys(run_path):
    """Return "FILE:KEY" for every JSON key, tensor key and tensor metadata key of a run."""
    stored_keys = set()
    for path in run_path.glob("*.json"):
        keys = list_json_keys(json.loads(path.read_text()))
        stored_keys |= {f"{path.name}:{key}" for key in keys}
    for path in run_path.glob("*.safetensors"):
        with safetensors.safe_open(path, "pt") as file:
            keys = list_json_keys(json.loads(file.metadata()["json"])).union(file.keys())
        stored_keys |= {f"{path.name}:{key}" for key in keys}
    return stored_keys


def test_new_run_stores_keys_of_format_2_and_listed_additions(current_run_path):
    current_keys = list_stored_keys(current_run_path)
    format2_keys = list_stored_keys(FORMAT2_RUN_PATH)
    assert format2_keys - current_keys == set()
    added_keys = current_keys - format2_keys
    relation_model_keys = {key for key in added_keys if "/relation." in key}
    assert {key.partition(":")[2].partition("/")[0] for key in relation_model_keys} >= {
        "classes",
        "text",
    }
    assert added_keys - relation_model_keys == {
        "rankers.safetensors:split/test_keeps_inverses",
        "run.json:plugin_settings",
        "run.json:table_keys",
        "run.json:update",
    }


@pytest.mark.parametrize("case", FORMAT2_WEIGHT_KEYS, ids=lambda case: str(case["settings"]))
def test_built_in_components_keep_stored_keys_and_optimizer_order(case):
    graph = gnnlit.load_graph(DATA_DIRECTORY / "links.csv", literals=OPTIONS["literals"])
    trainer = create_trainer(graph, Settings.from_values(device="cpu", **case["settings"]))
    stored_tensors = weights.encode_weights(trainer.model)
    assert {key: list(tensor.shape) for key, tensor in stored_tensors.items()} == case["shapes"]
    stored_keys = weights.map_weight_keys(trainer.model)
    keys_by_id = {id(value): stored_keys[key] for key, value in trainer.model.named_parameters()}
    optimizer_order = [
        keys_by_id[id(parameter)]
        for group in trainer.optimizer.param_groups
        for parameter in group["params"]
    ]
    assert optimizer_order == case["optimizer_order"]


def test_every_built_in_setting_has_stored_key():
    """It runs in a new process, in which no plugin has declared a setting."""
    script = "import gnnlit.parts; print(*gnnlit.Settings.all_fields())"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert sorted(output.split()) == sorted(SETTING_KEYS.values())


def test_renamed_module_attribute_raises_until_schema_maps_it(monkeypatch):
    settings = Settings.from_values(encoder="rgcn", fusion="none", dim=4, rgcn_form="block")
    encoder = RGCN(Sizes(entities=3, relations=2, literal_edge_types=4), settings)
    expected_keys = {"layers.0.blocks", "close.weight"}
    assert weights.encode_weights(encoder).keys() == expected_keys

    encoder.renamed_layer = encoder.literal_layer
    del encoder.literal_layer
    with pytest.raises(KeyError, match=r"RGCN\.renamed_layer has no stored key"):
        weights.encode_weights(encoder)
    monkeypatch.setitem(weights.ATTRIBUTE_KEYS[RGCN], "renamed_layer", "close")
    assert weights.encode_weights(encoder).keys() == expected_keys


@pytest.mark.usefixtures("reset_plugins")
def test_plugin_keeps_its_attribute_names_around_built_in_module():
    class Wrapper(Encoder):
        def __init__(self, sizes, settings):
            super().__init__(sizes, settings)
            self.close = torch.nn.Linear(4, 4, bias=False)
            self.literal_layer = RGCN(sizes, settings)

    settings = Settings.from_values(fusion="none", dim=4, rgcn_form="block")
    encoder = Wrapper(Sizes(entities=3, relations=2, literal_edge_types=4), settings)
    assert weights.map_weight_keys(encoder) == {
        "close.weight": "close.weight",
        "literal_layer.layers.0.blocks": "literal_layer.layers.0.blocks",
        "literal_layer.literal_layer.weight": "literal_layer.close.weight",
    }


def test_record_field_must_declare_stored_key():
    class Declared(StoredRecord):
        row_count: int = Field(alias="rows")

    assert Declared(rows=2).to_json() == {"rows": 2}
    with pytest.raises(TypeError, match=r"Undeclared\.row_count must declare its key"):

        class Undeclared(StoredRecord):
            row_count: int


def read_whole_run(run_path):
    run = gnnlit.load_run(run_path, device="cpu")
    loading.load_literals(run.state.directory, run.settings)
    return run_queries(run), run.metrics, run.model


@pytest.mark.parametrize(
    ("file_name", "key"),
    [
        ("run.json", "extra"),
        ("names.json", "extra"),
        ("calibration.json", "extra"),
        ("metrics.json", "extra"),
        ("inputs.json", "extra"),
        ("inputs.safetensors", "extra"),
        ("triples.safetensors", "extra"),
        ("false.safetensors", "extra"),
        ("entities.safetensors", "extra"),
        ("literals.safetensors", "extra"),
        ("model.safetensors", "encoder.extra"),
        ("model.safetensors", "decoder.extra"),
        ("signals.safetensors", "extra/weights"),
        ("signals.safetensors", "paths/extra"),
        ("signals.safetensors", "peers/extra"),
        ("rankers.safetensors", "counted/extra"),
        ("rankers.safetensors", "split/extra"),
    ],
)
def test_unknown_top_level_key_is_rejected(current_run_path, tmp_path, file_name, key):
    run_path = shutil.copytree(current_run_path, tmp_path / "run")
    value = 1 if file_name.endswith(".json") else torch.zeros(1)
    edit_file_entry(run_path / file_name, key, lambda _: value)
    with pytest.raises(GnnlitError, match=f"{file_name}.*extra"):
        read_whole_run(run_path)


@pytest.mark.parametrize(
    ("file_name", "key"),
    [
        ("run.json", "settings"),
        ("run.json", "sizes"),
        ("inputs.json", "space"),
        ("inputs.json", "neighbourhoods"),
        ("inputs.json", "tokens"),
    ],
)
def test_unknown_nested_key_is_rejected(current_run_path, tmp_path, file_name, key):
    run_path = shutil.copytree(current_run_path, tmp_path / "run")
    edit_file_entry(run_path / file_name, key, lambda record: record | {"extra": 1})
    with pytest.raises(GnnlitError, match=f"{file_name}.*unknown key '.*extra'"):
        read_whole_run(run_path)


@pytest.mark.parametrize("error_type", [TypeError, AttributeError, KeyError, ValueError])
def test_bug_in_decoder_is_not_reported_as_corrupt_file(monkeypatch, error_type):
    def raise_error(*arguments):
        raise error_type("a bug")

    monkeypatch.setattr(loading, "decode_entities", raise_error)
    with pytest.raises(error_type, match="a bug"):
        gnnlit.load_run(FORMAT2_RUN_PATH, device="cpu")
