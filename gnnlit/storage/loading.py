"""Loading the contents of a finished run, each file on demand. For the reranker, see `reranker`."""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from gnnlit.errors import GnnlitError
from gnnlit.evaluation import Scorer
from gnnlit.features.literals import CategoricalAttribute, Literals
from gnnlit.nn import Decoder, Encoder, Fusion, Model, PairTerm
from gnnlit.nn.part import Part
from gnnlit.settings import ResolvedSettings, Settings
from gnnlit.storage import layout
from gnnlit.storage.plugins import translate_weight_mismatch, validate_components
from gnnlit.storage.run_directory import RunDirectory
from gnnlit.storage.schema import weights
from gnnlit.storage.schema.base import parse_json_value, validate_keys, validate_tensor
from gnnlit.storage.schema.literals import decode_literals
from gnnlit.storage.schema.records import Corrections, Metrics, Names, Temperatures
from gnnlit.storage.schema.settings import decode_settings
from gnnlit.storage.schema.tables import SPLIT_KEYS, decode_entities, validate_splits

if TYPE_CHECKING:
    from gnnlit.features.inputs import Inputs

PartT = TypeVar("PartT", bound=Part)


def load_settings(directory: RunDirectory) -> ResolvedSettings:
    """Load the settings that the run, finished or not, was trained with."""
    manifest = directory.read_manifest()
    with directory.translate_errors(layout.MANIFEST_FILE):
        return decode_settings(manifest)


def load_names(directory: RunDirectory) -> Names:
    """Load the identifiers and names of the entities and relations, and the attribute types."""
    names = directory.read_json(layout.NAMES_FILE, Names)
    with directory.translate_errors(layout.NAMES_FILE):
        names.validate_lengths(directory.read_manifest().sizes)
    return names


def load_temperatures(directory: RunDirectory) -> dict[str, list[float] | None]:
    """Load the softmax temperatures of the tasks "entity" and "relation"; None if not fitted."""
    temperatures = directory.read_json(layout.CALIBRATION_FILE, Temperatures)
    with directory.translate_errors(layout.CALIBRATION_FILE):
        temperatures.validate_lengths(directory.read_manifest().sizes)
    return temperatures.to_json()


def load_metrics(directory: RunDirectory) -> dict[str, Any]:
    """Load metrics.json as a dict, after validating it against its schema."""
    metrics = directory.read_json(layout.METRICS_FILE)
    with directory.translate_errors(layout.METRICS_FILE):
        parse_json_value(metrics, Metrics)
    return metrics


def load_observed_splits(directory: RunDirectory) -> tuple[str, ...]:
    """Load the names of the splits that the run's final model and signals were fitted on."""
    return tuple(directory.read_json(layout.METRICS_FILE, Metrics).observed_splits)


def load_corrections(directory: RunDirectory) -> list[list[Any]]:
    """Load the rows [head, relation, tail, label] of an updated run's corrections, if any."""
    if not directory.expects_file(layout.CORRECTIONS_FILE):
        return []
    return [list(row) for row in directory.read_json(layout.CORRECTIONS_FILE, Corrections)]


def load_splits(directory: RunDirectory) -> dict[str, Tensor]:
    """Load the triples of each split, as int64 [T, 3] tensors by split name."""
    return _read_triples_file(directory, layout.TRIPLES_FILE)


def load_false_triples(directory: RunDirectory) -> dict[str, Tensor]:
    """Load the triples that were labelled as false, as int64 [T, 3] tensors by split name."""
    if directory.expects_file(layout.FALSE_TRIPLES_FILE):
        return _read_triples_file(directory, layout.FALSE_TRIPLES_FILE)
    return {key: torch.empty(0, 3, dtype=torch.int64) for key in SPLIT_KEYS}


def load_inputs(directory: RunDirectory, train_triples: Tensor) -> "Inputs":
    """Load the run's encoded literals, and combine them with `train_triples` [T, 3] as `Inputs`."""
    from gnnlit.storage.schema import inputs as schema  # most queries do not need SciPy

    sizes = directory.read_manifest().sizes
    record = directory.read_json(layout.INPUTS_FILE, schema.StoredInputs)
    with directory.translate_errors(layout.INPUTS_FILE):
        record.validate_relation_count(sizes)
    tensors = directory.read_tensors(layout.INPUT_ARRAYS_FILE)
    false_triples = load_false_triples(directory)["train"].numpy()
    with directory.translate_errors(f"{layout.INPUTS_FILE} or {layout.INPUT_ARRAYS_FILE}"):
        return schema.decode_inputs(record, tensors, sizes, train_triples.numpy(), false_triples)


def load_literals(directory: RunDirectory, settings: Settings) -> Literals:
    """Load the run's numbers, dates and categories as they were read. Texts are not stored.

    For a run that was saved without them, they are reconstructed from its features.

    Raises:
        GnnlitError: They were not saved, and `settings` replaced the features by a control.
    """
    if directory.expects_file(layout.LITERALS_FILE):
        tensors = directory.read_tensors(layout.LITERALS_FILE)
        metadata = directory.read_metadata(layout.LITERALS_FILE)
        with directory.translate_errors(layout.LITERALS_FILE):
            return decode_literals(tensors, metadata, directory.read_manifest().sizes.entity_count)
    if settings.shuffle_literals or settings.presence_only:
        raise GnnlitError(f"{directory.path} does not store its true values. Train it again.")
    inputs = load_inputs(directory, load_splits(directory)["train"])
    return reconstruct_literals(inputs, load_names(directory).attribute_types)


def reconstruct_literals(inputs: "Inputs", attribute_types: dict[str, str]) -> Literals:
    """Recover the numbers and categories from the encoded features in `inputs`.

    A category that reached the feature limit is omitted: its rare values may have been dropped, and
    would appear to be missing.
    """
    from gnnlit.features.space import compute_max_category_values  # imports SciPy

    space = inputs.space
    categories = {}
    for attribute, values in space.categories.items():
        if len(values) < compute_max_category_values(len(space.categories)):
            one_hot = inputs.encoded.literals[:, space.get_column_slices()[attribute]]
            entities, codes = np.nonzero(one_hot[:, np.argsort(values)])
            categories[attribute] = CategoricalAttribute(sorted(values), entities, codes)
    texts = [""] * inputs.entity_count
    return Literals(list(space.scales), attribute_types, inputs.encoded.numbers, categories, texts)


def load_model(
    directory: RunDirectory, settings: Settings, inputs: "Inputs", *, measured: bool = False
) -> Model:
    """Load the run's final model, or with `measured` the measured one, on the CPU in eval mode."""
    validate_components(directory, settings, [Encoder, Fusion, Decoder, PairTerm])
    model = _build_component(Model, directory, settings)
    model.read_inputs(inputs)
    _load_weights(model, directory, layout.get_model_file_name(layout.WEIGHTS_FILE, measured))
    return model


def load_entity_embeddings(directory: RunDirectory, *, measured: bool = False) -> Tensor:
    """Load the model's entity embeddings [N, dim], the encoder's input, without building it."""
    file_name = layout.get_model_file_name(layout.WEIGHTS_FILE, measured)
    tensors = directory.read_tensors(file_name)
    expected_shape = (directory.read_manifest().sizes.entity_count, None)
    with directory.translate_errors(file_name):
        return validate_tensor(tensors, weights.ENTITY_EMBEDDINGS_KEY, expected_shape)


def load_scorer(
    directory: RunDirectory,
    settings: Settings,
    train_triples: Tensor,
    device: torch.device,
    *,
    measured: bool = False,
) -> Scorer:
    """Load the decoder, the encoded entities and the pair terms onto `device`, as a `Scorer`.

    It needs neither the encoder's class nor DGL.

    Args:
        train_triples: The triples [T, 3] that the model was trained on, which pair terms may read.
        measured: Load the measured model instead of the final one.
    """
    validate_components(directory, settings, [Decoder, PairTerm])
    weights_file = layout.get_model_file_name(layout.WEIGHTS_FILE, measured)
    decoder = _build_component(Decoder.get_registered_class(settings.decoder), directory, settings)
    _load_weights(decoder, directory, weights_file, weights.DECODER_PREFIX)
    terms = _load_pair_terms(directory, settings, train_triples, weights_file)
    terms = [term.to(device) for term in terms]
    terms += directory.load_legacy_terms(settings, train_triples)
    entities_file = layout.get_model_file_name(layout.ENTITIES_FILE, measured)
    tensors = directory.read_tensors(entities_file)
    with directory.translate_errors(entities_file):
        entities = decode_entities(tensors, directory.read_manifest().sizes, settings.dim)
    return Scorer(decoder.to(device), entities.to(device), tuple(terms))


def _read_triples_file(directory: RunDirectory, file_name: str) -> dict[str, Tensor]:
    """Read the triples of each split from `file_name`, and validate their shapes and IDs."""
    splits = directory.read_tensors(file_name)
    with directory.translate_errors(file_name):
        validate_splits(splits, directory.read_manifest().sizes)
    return splits


def _load_pair_terms(
    directory: RunDirectory, settings: Settings, train_triples: Tensor, weights_file: str
) -> list[PairTerm]:
    """Load the selected pair terms: those trained with the model, then those fitted afterwards."""
    names = PairTerm.get_selected_names(settings)
    if not names:
        return []
    inputs = load_inputs(directory, train_triples)
    jointly_trained_terms = []
    fitted_terms = {}
    for name in names:
        term = _build_component(PairTerm.get_registered_class(name), directory, settings)
        term.read(inputs)
        if term.is_jointly_trained:
            _load_weights(term, directory, weights_file, f"{weights.TERMS_PREFIX}{name}.")
            jointly_trained_terms.append(term)
        else:
            _load_weights(term, directory, layout.TERMS_FILE, f"{name}.")
            fitted_terms[name] = term
    if fitted_terms:
        stored_tensors = directory.read_tensors(layout.TERMS_FILE)
        with directory.translate_errors(layout.TERMS_FILE):
            validate_keys(stored_tensors, weights.encode_fitted_terms(fitted_terms))
    return [*jointly_trained_terms, *fitted_terms.values()]


def _build_component(
    component_class: type[PartT], directory: RunDirectory, settings: Settings
) -> PartT:
    """Instantiate `component_class` with the run's sizes, without advancing the global RNG."""
    with torch.random.fork_rng(devices=[]):
        return component_class(directory.read_manifest().sizes.to_sizes(), settings)


def _load_weights(module: Part, directory: RunDirectory, file_name: str, prefix: str = "") -> None:
    """Load the tensors of `file_name` under the key `prefix` into `module`, and set eval mode."""
    tensors = directory.read_tensors(file_name, prefix)
    with translate_weight_mismatch(directory.path / file_name):
        module.load_state_dict(weights.decode_weights(module, tensors))
    module.eval()
