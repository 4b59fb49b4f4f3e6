"""The settings that a new run inherits from an ablation's existing runs, to stay comparable.

Recipes depend on the release and on the device, and both may change before a study is extended.
"""

from typing import Any

from gnnlit.data import KnowledgeGraph
from gnnlit.experiments.ablation.directory import AblationDirectory
from gnnlit.experiments.ablation.variants import VARIANTS
from gnnlit.settings import Settings
from gnnlit.training import GraphStatistics, resolve_settings
from gnnlit.training.recipes import is_reranking_requested
from gnnlit.training.recipes.sampling import match_training_strategy

# The first three belong to one run. `match_training_strategy` decides on the others.
_EXCLUDED_SETTINGS = ("seed", "device", "precision", "sampled", "sparse", "evidence", "signals")


def build_run_settings(
    graph: KnowledgeGraph,
    directory: AblationDirectory,
    variant: str,
    requested: Settings,
    seed: int,
) -> Settings:
    """Return the settings of one run of `variant`, which repeat an earlier run's recipe values.

    The reference is a run of the same variant, or else of a built-in one. A setting is inherited
    if the recipe now gives the reference another value than it was trained with, unless the
    difference between the two variants affects that setting.

    Args:
        graph: The data.
        directory: The ablation's directory, whose setup is recorded.
        variant: The variant's name.
        requested: Its requested settings, which take precedence.
        seed: The run's seed.
    """
    # The study compares encoders, so their output is never cached.
    base_values: dict[str, Any] = {"encode_every": 1}
    explicit_values = requested.get_explicit_values() | {"seed": seed}
    reference = directory.find_reference_run(variant)
    if reference is None or directory.has_run(variant, seed):  # a run resumes with its own settings
        return Settings.from_values(**base_values | explicit_values)

    saved_values = reference.resolved_values
    may_change_loss = variant not in VARIANTS and variant != reference.variant
    base_values |= match_training_strategy(saved_values, may_change_loss)
    shared_values = {"seed": saved_values["seed"], "device": requested.device}
    reference_values = _resolve_values(
        graph,
        base_values
        | match_training_strategy(saved_values, may_change_loss=False)
        | reference.requested_values
        | shared_values,
    )
    variant_values = _resolve_values(graph, base_values | explicit_values | shared_values)
    inherited_values = {
        name: saved_values[name]
        for name in saved_values.keys() & reference_values.keys()
        if name not in _EXCLUDED_SETTINGS
        and saved_values[name] != reference_values[name]
        and variant_values[name] == reference_values[name]
    }
    return Settings.from_values(**base_values | inherited_values | explicit_values)


def _resolve_values(graph: KnowledgeGraph, values: dict[str, Any]) -> dict[str, Any]:
    """Return every setting, in JSON form, that the recipe now gives a run with these `values`."""
    requested = Settings.from_values(**values)
    if is_reranking_requested(requested):  # as `train` does
        graph = graph.with_valid(seed=requested.seed)
    resolved = resolve_settings(requested, GraphStatistics.from_graph(graph, requested))
    return resolved.model_dump(mode="json")
