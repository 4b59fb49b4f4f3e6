"""Saving and loading the signals, the rankers and the probability calibrator."""

import hashlib
import json
from contextlib import suppress
from importlib.metadata import version

import platformdirs
from torch import Tensor

from gnnlit.calibration.calibrated_scorer import CalibratedScorer
from gnnlit.calibration.calibrator import ProbabilityCalibrator
from gnnlit.calibration.fitting import fit_calibrator
from gnnlit.errors import GnnlitError
from gnnlit.evaluation import Scorer
from gnnlit.evidence import Signal
from gnnlit.evidence.ensemble import RankerEnsemble
from gnnlit.evidence.feature_extractor import FeatureExtractor, SignalColumns
from gnnlit.evidence.fitting import CALIBRATION_SIGNALS, build_graph_index, fit_reranker
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.reranking import RerankingScorer
from gnnlit.features.inputs import Inputs
from gnnlit.settings import Settings
from gnnlit.storage import layout
from gnnlit.storage.file_store import FileStore
from gnnlit.storage.plugins import validate_components
from gnnlit.storage.run_directory import RunDirectory
from gnnlit.storage.schema import reranker as schema
from gnnlit.storage.schema.base import parse_json_value

MIN_CACHED_TRIPLE_COUNT = 5000  # a smaller graph is fitted too quickly to be worth caching


def save_signals(store: FileStore, extractor: FeatureExtractor, *, measured: bool = False) -> None:
    """Write the fitted state and the column names of each signal of `extractor`."""
    tensors = schema.encode_signal_states(extractor.export_state())
    file_name = layout.get_model_file_name(layout.SIGNALS_FILE, measured)
    store.write_tensors(file_name, tensors, extractor.columns)


def save_rankers(
    store: FileStore, ensemble: RankerEnsemble, calibrator: ProbabilityCalibrator
) -> None:
    """Write the weights of the rankers in `ensemble` and of `calibrator` to one file."""
    store.write_tensors(layout.RANKERS_FILE, schema.encode_rankers(ensemble, calibrator))


def load_calibrated_scorer(
    directory: RunDirectory,
    settings: Settings,
    inputs: Inputs,
    decoder_scorer: Scorer,
    valid_triples: Tensor,
    *,
    measured: bool = False,
) -> CalibratedScorer:
    """Load the run's reranker and calibrator, or fit them if it was saved without any.

    Fitted ones are kept in the user's cache directory, so that the run is never modified.

    Args:
        inputs: The graph and the features that the model was trained on.
        decoder_scorer: The first stage.
        valid_triples: The triples [T, 3] that the stacked rankers were fitted on.
        measured: Load the signals of the measured model instead of those of the final one.
    """
    validate_components(directory, settings, [Signal])
    graph = build_graph_index(inputs, decoder_scorer, settings)
    if settings.signals or directory.expects_file(layout.RANKERS_FILE):
        return _read_calibrated_scorer(
            directory, settings, graph, decoder_scorer, valid_triples, measured
        )
    cache = _get_calibration_cache(directory)
    if cache.has_file(layout.RANKERS_FILE):
        with suppress(GnnlitError):  # a corrupt cache entry is fitted again
            return _read_calibrated_scorer(cache, settings, graph, decoder_scorer, valid_triples)
    extractor = FeatureExtractor.fit(graph, settings, CALIBRATION_SIGNALS)
    reranker, _ = fit_reranker(extractor, decoder_scorer, valid_triples)
    calibrator = fit_calibrator(reranker, held_out_count=2 * len(valid_triples))
    if len(inputs.train) >= MIN_CACHED_TRIPLE_COUNT:
        with suppress(GnnlitError):  # the home directory may be read-only
            save_signals(cache, reranker.extractor)
            save_rankers(cache, reranker.ensemble, calibrator)
    return CalibratedScorer(reranker, calibrator)


def load_signal_columns(store: FileStore, *, measured: bool = False) -> SignalColumns:
    """Load the names of the feature columns of each saved signal, by signal name."""
    file_name = layout.get_model_file_name(layout.SIGNALS_FILE, measured)
    metadata = store.read_metadata(file_name)
    with store.translate_errors(file_name):
        return parse_json_value(metadata, SignalColumns)


def load_feature_extractor(
    store: FileStore, graph: GraphIndex, settings: Settings, *, measured: bool = False
) -> FeatureExtractor:
    """Restore the saved signals on `graph`, which must be the graph that they were fitted on.

    Raises:
        GnnlitError: A signal's state is invalid, or its number of columns has changed.
    """
    file_name = layout.get_model_file_name(layout.SIGNALS_FILE, measured)
    columns = load_signal_columns(store, measured=measured)
    tensors = store.read_tensors(file_name)
    with store.translate_errors(file_name, ValueError):  # how a signal rejects its state
        states = schema.decode_signal_states(tensors, list(columns))
        extractor = FeatureExtractor.restore(graph, settings, columns, states)
    for name, signal in extractor.signals.items():
        if len(signal.columns) != len(columns[name]):
            raise GnnlitError(
                f"{store.path} was trained with {len(columns[name])} columns of the signal "
                f"{name!r}, which now has {len(signal.columns)}. Go back to the version that was "
                "trained, or train again."
            )
    return extractor


def load_rankers(
    store: FileStore, extractor: FeatureExtractor, entity_count: int
) -> tuple[RankerEnsemble, ProbabilityCalibrator]:
    """Load the rankers and the calibrator, and validate them against the features of `extractor`.

    Args:
        entity_count: The number of entities of the run that saved them.
    """
    tensors = store.read_tensors(layout.RANKERS_FILE)
    with store.translate_errors(layout.RANKERS_FILE):
        return schema.decode_rankers(tensors, extractor, entity_count)


def _read_calibrated_scorer(
    store: FileStore,
    settings: Settings,
    graph: GraphIndex,
    decoder_scorer: Scorer,
    valid_triples: Tensor,
    measured: bool = False,
) -> CalibratedScorer:
    """Assemble a `CalibratedScorer` from the signals file and the rankers file in `store`."""
    extractor = load_feature_extractor(store, graph, settings, measured=measured)
    ensemble, calibrator = load_rankers(store, extractor, graph.entity_count)
    if measured:
        ensemble = ensemble.adapt_to_measured_model()
    reranker = RerankingScorer(
        extractor, ensemble, decoder_scorer if ensemble.stacked else None, valid_triples
    )
    return CalibratedScorer(reranker, calibrator)


def _get_calibration_cache(directory: RunDirectory) -> FileStore:
    """Return the user's cache entry for this gnnlit version and the run's data and settings."""
    manifest = directory.read_manifest()
    key = json.dumps([version("gnnlit"), manifest.fingerprints, manifest.settings], sort_keys=True)
    entry_name = hashlib.sha256(key.encode()).hexdigest()[:32]
    return FileStore(platformdirs.user_cache_path("gnnlit") / "probabilities" / entry_name)
