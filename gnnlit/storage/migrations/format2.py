"""The migration of format 2, which stored the plugins' settings among the built-in ones."""

from typing import Any

from gnnlit.storage.migrations.base import Migration, get_stored_settings

# The built-in settings of format 2. This list is frozen: later settings do not belong in it.
_BUILT_IN_SETTINGS = frozenset(
    """
    protocol encoder fusion decoder dim reciprocal layers init dropout precision recipe baseline
    terms evidence signals without_signals shortlist cases completeness unit_entities modalities
    text_model named_texts text_dim literal_encoding neighbourhoods shuffle_literals presence_only
    loss negatives corruption margin adversarial_temperature label_smoothing regulariser penalty
    relation_loss gap_relations answer_weight answer_sampling sparse encode_every sampled
    candidates fanout fanout_per_relation hide_batch learning_rate network_learning_rate
    weight_decay coupled_decay decay batch_size epochs validate_every validation_triples patience
    seed device projection_dropout norm aggregator entity_dropout rgcn_bases rgcn_form
    """.split()  # noqa: SIM905
)


class Format2Migration(Migration):
    """Reads a run of format 2. Only its manifest differs from the current format."""

    def upgrade_manifest(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """Return the manifest with every setting that was not built in under `plugin_settings`."""
        built_in_values = {}
        plugin_values = {}
        for key, value in get_stored_settings(manifest).items():
            if key in _BUILT_IN_SETTINGS:
                built_in_values[key] = value
            else:
                plugin_values[key] = value
        return manifest | {"settings": built_in_values, "plugin_settings": plugin_values}
