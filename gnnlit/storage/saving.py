"""The artifacts of a run, and the functions that start and save its directory."""

import uuid
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from gnnlit.calibration.calibrator import ProbabilityCalibrator
from gnnlit.data import KnowledgeGraph
from gnnlit.evidence.ensemble import RankerEnsemble
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.features.inputs import Inputs
from gnnlit.nn import Model, PairTerm, Sizes
from gnnlit.settings import ResolvedSettings
from gnnlit.storage import layout
from gnnlit.storage.fingerprints import Fingerprints
from gnnlit.storage.plugins import list_plugins
from gnnlit.storage.reranker import save_rankers, save_signals
from gnnlit.storage.run_directory import RunDirectory
from gnnlit.storage.schema.base import parse_json_value
from gnnlit.storage.schema.inputs import StoredInputs, encode_input_arrays
from gnnlit.storage.schema.literals import encode_literals
from gnnlit.storage.schema.manifest import Manifest, StoredSizes, UpdateOrigin
from gnnlit.storage.schema.records import Metrics, Names
from gnnlit.storage.schema.settings import encode_settings
from gnnlit.storage.schema.tables import ENTITIES_KEY, SPLIT_KEYS
from gnnlit.storage.schema.weights import encode_fitted_terms, encode_weights


@dataclass(frozen=True, eq=False)
class ModelArtifacts:
    """A trained model, its encoder's output [N, dim], and the signals fitted on its triples."""

    model: Model
    encoded_entities: Tensor
    extractor: FeatureExtractor


@dataclass(frozen=True, eq=False)
class RunArtifacts:
    """Everything that `save_run` writes to finish a run.

    Attributes:
        final_model: The model that answers queries.
        fitted_terms: The pair terms that were fitted after training, by name.
        temperatures: The contents of calibration.json.
        metrics: The contents of metrics.json.
    """

    graph: KnowledgeGraph
    inputs: Inputs
    final_model: ModelArtifacts
    fitted_terms: dict[str, PairTerm]
    ensemble: RankerEnsemble
    calibrator: ProbabilityCalibrator
    temperatures: dict[str, Any]
    metrics: dict[str, Any]


def build_manifest(
    graph: KnowledgeGraph,
    settings: ResolvedSettings,
    sizes: Sizes,
    fingerprints: Fingerprints,
    update_origin: UpdateOrigin | None = None,
) -> Manifest:
    """Build the manifest, with a random run ID, of a run on `graph`."""
    built_in_settings, plugin_settings = encode_settings(settings)
    stored_fingerprints: Any = fingerprints  # pydantic converts and validates the dicts
    return Manifest(
        format=layout.FORMAT_VERSION,
        gnnlit=version("gnnlit"),
        id=uuid.uuid4().hex,
        source=graph.source,
        settings=built_in_settings,
        plugin_settings=plugin_settings,
        own_parts=list_plugins(settings),
        sizes=StoredSizes.from_sizes(sizes),
        data=stored_fingerprints,
        table_keys=graph.table_keys,
        update=update_origin,
    )


def start_run(directory: RunDirectory, manifest: Manifest, is_resuming: bool) -> None:
    """Write `manifest` before training, which leaves `directory` in the current format.

    A resumed run keeps its ID, because its checkpoints refer to it.
    """
    if is_resuming:
        directory.upgrade_checkpoint()
        manifest = manifest.model_copy(update={"run_id": directory.read_manifest().run_id})
    directory.write_manifest(manifest)


def save_model(directory: RunDirectory, artifacts: ModelArtifacts, *, measured: bool) -> None:
    """Write one model's weights, encoded entities and signals: the final or the `measured` one's.

    The measured model is saved before `save_run`, so that it need not stay in memory while the
    final model trains.
    """
    weights_file = layout.get_model_file_name(layout.WEIGHTS_FILE, measured)
    directory.write_tensors(weights_file, encode_weights(artifacts.model))
    entities_file = layout.get_model_file_name(layout.ENTITIES_FILE, measured)
    directory.write_tensors(entities_file, {ENTITIES_KEY: artifacts.encoded_entities})
    save_signals(directory, artifacts.extractor, measured=measured)


def save_run(directory: RunDirectory, artifacts: RunArtifacts) -> None:
    """Write all `artifacts` to `directory`. The last file, metrics.json, marks it as finished."""
    save_model(directory, artifacts.final_model, measured=False)
    if artifacts.fitted_terms:
        directory.write_tensors(layout.TERMS_FILE, encode_fitted_terms(artifacts.fitted_terms))
    save_rankers(directory, artifacts.ensemble, artifacts.calibrator)
    directory.write_json(layout.CALIBRATION_FILE, artifacts.temperatures)
    directory.write_json(layout.INPUTS_FILE, StoredInputs.from_inputs(artifacts.inputs).to_json())
    directory.write_tensors(layout.INPUT_ARRAYS_FILE, encode_input_arrays(artifacts.inputs))
    _save_graph(directory, artifacts.graph)
    parse_json_value(artifacts.metrics, Metrics)  # a key that loading would reject is a bug here
    directory.write_metrics(artifacts.metrics)


def _save_graph(directory: RunDirectory, graph: KnowledgeGraph) -> None:
    """Write the names, the literals, and the true and false triples of each split of `graph`."""
    names = Names(
        entities=graph.entities,
        names=graph.names,
        relations=graph.relations,
        attributes=graph.literals.kinds,
    )
    directory.write_json(layout.NAMES_FILE, names.to_json())
    literal_tensors, literal_metadata = encode_literals(graph.literals)
    directory.write_tensors(layout.LITERALS_FILE, literal_tensors, literal_metadata)
    splits = {"train": graph.train, "valid": graph.valid, "test": graph.test}
    directory.write_tensors(
        layout.TRIPLES_FILE, {key: torch.tensor(triples) for key, triples in splits.items()}
    )
    false_splits = {key: torch.tensor(graph.false_in(key)) for key in SPLIT_KEYS}
    if any(len(triples) for triples in false_splits.values()):
        directory.write_tensors(layout.FALSE_TRIPLES_FILE, false_splits)
