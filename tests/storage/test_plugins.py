"""A plugin class may share its name with a built-in one, and is never mistaken for it."""

import json

import pytest
import torch

from gnnlit import GnnlitError, Settings, load_run
from gnnlit.nn import Decoder, Fusion, PairTerm, setting

from ..cli.conftest import reset_plugins  # noqa: F401
from .editing import edit_file_entry

pytestmark = pytest.mark.usefixtures("reset_plugins")


def register_custom_transe():
    class CustomTransE(Decoder, name="transe"):
        def query(self, heads, relations):
            return heads + relations


def convert_to_format1_without_plugin_list(run_path):
    manifest = json.loads((run_path / "run.json").read_text())
    for key in ("own_parts", "checksum", "plugin_settings", "table_keys", "update", "id"):
        del manifest[key]
    (run_path / "checksums.json").unlink()
    (run_path / "run.json").write_text(json.dumps(manifest | {"format": 1}))


@pytest.mark.parametrize("lists_plugins", [True, False], ids=["current format", "format 1"])
def test_run_requires_its_plugin_class(train, lists_plugins):
    built_in_class = Decoder.get_registered_class("transe")
    register_custom_transe()
    run = train(decoder="transe", epochs=1, evidence=lists_plugins)
    expected_metrics = run.metrics["test"]
    if not lists_plugins:
        convert_to_format1_without_plugin_list(run.path)
    assert load_run(run.path).evaluate()["test"] == expected_metrics
    Decoder.registry["transe"] = built_in_class
    with pytest.raises(GnnlitError, match="--plugin"):
        load_run(run.path)


def test_run_of_built_in_class_rejects_plugin_with_its_name(train):
    run = train(decoder="transe", epochs=1)
    register_custom_transe()
    with pytest.raises(GnnlitError, match="has taken that name"):
        load_run(run.path)


def test_plugin_fusion_receives_edges_in_sampled_run(train):
    class DegreeFusion(Fusion, name="degree"):
        def forward(self, graph, features):
            return features * (1 + graph.in_degrees()[:, None]).log()

    run = train(fusion="degree", sampled=True, epochs=1)
    full_graph_output = run.model(run.inputs.graph).detach().numpy()
    assert run.scorer.entities.numpy() == pytest.approx(full_graph_output, abs=1e-6)


def test_fitted_pair_term_is_restored_and_its_file_rejects_unknown_key(train):
    class TailCount(PairTerm, name="tail_count"):
        def __init__(self, sizes, settings):
            super().__init__(sizes, settings)
            self.register_buffer("counts", torch.zeros(sizes.entities))

        def fit(self, scorer, valid):
            self.counts += valid[:, 2].bincount(minlength=len(self.counts))

        def forward(self, scores, heads, relations):
            return scores + self.counts

    run = train(terms=["tail_count"], epochs=1, evidence=False)
    assert load_run(run.path).scorer.terms[0].counts.sum() == len(run.triples["valid"])
    edit_file_entry(run.path / "terms.safetensors", "other.counts", lambda _: torch.zeros(1))
    with pytest.raises(GnnlitError, match=r"terms\.safetensors .*unknown key 'other\.counts'"):
        load_run(run.path)


def register_scaled_decoder(*setting_names):
    """Register a decoder with these float settings, as if a new process had imported it."""
    for name, declared_setting in list(Settings.declared_settings.items()):
        if declared_setting.owner == "ScaledDecoder":
            del Settings.declared_settings[name]
    members = {name: setting(0.5, "A factor.") for name in setting_names}
    members["__annotations__"] = dict.fromkeys(setting_names, float)
    members["query"] = lambda self, heads, relations: heads * relations
    type("ScaledDecoder", (Decoder,), members, name="scaled")


@pytest.mark.parametrize("options", [{"radius": 0.3}, {}], ids=["explicit", "default"])
def test_renamed_plugin_setting_is_rejected(train, options):
    register_scaled_decoder("radius")
    run = train(decoder="scaled", epochs=1, evidence=False, **options)
    register_scaled_decoder("span")
    stored_value = options.get("radius", 0.5)
    with pytest.raises(GnnlitError, match=f"'span' of the decoder 'scaled'.*radius={stored_value}"):
        load_run(run.path)


def test_plugin_may_gain_setting(train):
    register_scaled_decoder("radius")
    run = train(decoder="scaled", epochs=1, evidence=False, radius=0.3)
    register_scaled_decoder("radius", "span")
    decoder = load_run(run.path).scorer.decoder
    assert (decoder.radius, decoder.span) == (0.3, 0.5)


def test_run_opens_without_plugin_that_was_imported_but_not_selected(train):
    register_scaled_decoder("radius")
    run = train(epochs=1, evidence=False)
    register_scaled_decoder()
    assert load_run(run.path).state.directory.read_manifest().plugin_settings == {"radius": 0.5}
