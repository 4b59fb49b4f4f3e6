"""The choice of the block-sparse loss, and of the number of steps between encoder passes."""

import math
from typing import Any

from gnnlit.errors import GnnlitError
from gnnlit.nn import Decoder, Encoder, Fusion
from gnnlit.training.recipes.sampling import find_incompatible_setting
from gnnlit.training.recipes.statistics import GraphStatistics, clamp

MIN_BLOCK_SPARSE_ENTITIES = 4096
NEGATIVE_SAMPLE_SIZE = 512
ENCODER_PASSES_PER_EPOCH = 18
DENSE_ENCODER_PASSES_PER_EPOCH = 9  # with many edges, the embeddings depend less on the encoder
MAX_ENCODE_INTERVAL = 8


def select_block_sparse_values(
    values: dict[str, Any], explicit_values: dict[str, Any], statistics: GraphStatistics
) -> dict[str, Any]:
    """Decide whether to use the block-sparse loss, and if so return overrides of `values`.

    It is the default on a CPU, for a large enough graph. `explicit_values` are kept.
    """
    incompatible_name = find_incompatible_setting(values)
    if not Decoder.get_registered_class(values["decoder"]).scores_by_product:
        incompatible_name = "decoder"
    if explicit_values.get("sparse") and incompatible_name is not None:
        raise GnnlitError(
            f"The block-sparse loss cannot be used with the {incompatible_name} "
            f"{values[incompatible_name]!r}. Change that, or omit --sparse."
        )
    is_sparse_by_default = (
        statistics.entity_count >= MIN_BLOCK_SPARSE_ENTITIES
        # On a GPU, selecting the blocks on the host is likely to cost more than it saves.
        and values["device"] == "cpu"
        and not values["sampled"]
        and incompatible_name is None
        and values["recipe"] != "paper"
    )
    if not explicit_values.get("sparse", is_sparse_by_default):
        return {}
    sample_size = 2 * NEGATIVE_SAMPLE_SIZE if values["recipe"] == "best" else NEGATIVE_SAMPLE_SIZE
    overrides = {"sparse": True, "candidates": sample_size}
    encoder_class = Encoder.get_registered_class(values["encoder"])
    fusion_class = Fusion.get_registered_class(values["fusion"])
    if values["evidence"] and encoder_class.adds_little and fusion_class.adds_little:
        overrides["encode_every"] = _select_encode_interval(values, statistics)
    return {name: explicit_values.get(name, value) for name, value in overrides.items()}


def _select_encode_interval(values: dict[str, Any], statistics: GraphStatistics) -> int:
    """Return the number of training steps for which the encoder's cached residual is reused."""
    steps_per_epoch = math.ceil(statistics.query_count / values["batch_size"])
    passes_per_epoch = ENCODER_PASSES_PER_EPOCH
    if statistics.is_dense and values["recipe"] != "best":
        passes_per_epoch = DENSE_ENCODER_PASSES_PER_EPOCH
    return clamp(steps_per_epoch // passes_per_epoch, 1, MAX_ENCODE_INTERVAL)
