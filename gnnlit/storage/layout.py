"""The format version and the file names of a run directory."""

FORMAT_VERSION = 3

MANIFEST_FILE = "run.json"
HISTORY_FILE = "history.jsonl"
CHECKPOINT_FILE = "checkpoint.safetensors"
PREVIOUS_CHECKPOINT_FILE = "checkpoint-previous.safetensors"
SHARDS_DIRECTORY = "checkpoint-shards"  # sampled training only: one subdirectory per saved epoch
NAMES_FILE = "names.json"
TRIPLES_FILE = "triples.safetensors"
FALSE_TRIPLES_FILE = "false.safetensors"  # only if the data labels some triples as false
WEIGHTS_FILE = "model.safetensors"
ENTITIES_FILE = "entities.safetensors"  # the encoder's output
INPUTS_FILE = "inputs.json"
INPUT_ARRAYS_FILE = "inputs.safetensors"
LITERALS_FILE = "literals.safetensors"  # numbers, dates and categories before encoding
TERMS_FILE = "terms.safetensors"  # the pair terms that are fitted after training
SIGNALS_FILE = "signals.safetensors"
RANKERS_FILE = "rankers.safetensors"
CORRECTIONS_FILE = "corrections.json"  # updated runs only
TUNING_FILE = "tuning.json"  # the trials that selected a tuned run's settings
CALIBRATION_FILE = "calibration.json"
METRICS_FILE = "metrics.json"  # written last, so it marks the run as finished
CHECKSUMS_FILE = "checksums.json"  # covers all other files of a finished run

_MEASURED_PREFIX = "measured-"


def get_model_file_name(file_name: str, measured: bool) -> str:
    """Return the name of a per-model file: `WEIGHTS_FILE`, `ENTITIES_FILE` or `SIGNALS_FILE`.

    A run whose final model was fine-tuned on held-out triples also stores the measured model,
    which was trained without them and which the metrics describe. `measured` selects its file.
    """
    return _MEASURED_PREFIX + file_name if measured else file_name
