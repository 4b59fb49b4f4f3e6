"""Likelihood ratios of the differences between a head's and a tail's numbers and dates."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gnnlit.evidence.accumulator import KernelContext, run_feature_kernel
from gnnlit.evidence.array_validation import validate_array
from gnnlit.evidence.candidates import CandidateBatch
from gnnlit.evidence.reasons import OPPOSING, SUPPORTING, Reason, TripleFormatter, format_number
from gnnlit.evidence.signals.base import LearnedArrays, Signal
from gnnlit.kernels.cpu.jit import jit_serial
from gnnlit.utils.names import get_local_name

MAX_SAMPLED_TRIPLES = 1000  # of a relation
MIN_TRIPLES = 20  # that have both attributes
MAX_TESTED_ATTRIBUTES = 6  # of the head, and of the tail
HISTOGRAMS_PER_RELATION = 3
CUT_COUNT = 7  # quantiles of a difference. A value equal to a cut, such as 0, has a separate bin.
MIN_GAIN = 15.0  # in log-likelihood; high, because many pairs of attributes are tested
_BIN_COUNT = 2 * CUT_COUNT + 1
_PSEUDOCOUNT = 2  # added to each bin
_COLUMNS = ("sum", "least", "most")
_SUM, _MINIMUM, _MAXIMUM = range(len(_COLUMNS))


class DifferenceHistogram(NamedTuple):
    """The binned distribution of tail value − head value, for linked against random pairs."""

    gain: float  # in log-likelihood
    attributes: tuple[int, int]  # the head's column and the tail's
    cuts: np.ndarray
    log_ratios: np.ndarray  # for each bin


class NumericDifferenceSignal(Signal, name="differences"):
    """How much likelier the difference of two values is for linked than for random entities."""

    learned_keys = ("attributes", "cuts", "ratios")

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return _COLUMNS if self.known.inputs.space.scales else ()

    def learn(self) -> LearnedArrays:
        """Fit each relation's most informative difference histograms. -1 pads `attributes`."""
        shape = self.known.relation_count, HISTOGRAMS_PER_RELATION
        attributes = np.full((*shape, 2), -1)
        cuts = np.zeros((*shape, CUT_COUNT))
        log_ratios = np.zeros((*shape, _BIN_COUNT), np.float32)
        for relation in range(self.known.relation_count):
            histograms = self._fit_histograms(relation)[:HISTOGRAMS_PER_RELATION]
            for rank, histogram in enumerate(histograms):
                attributes[relation, rank] = histogram.attributes
                cuts[relation, rank] = histogram.cuts
                log_ratios[relation, rank] = histogram.log_ratios
        return {"attributes": attributes, "cuts": cuts, "ratios": log_ratios}

    def check_learned(self) -> None:
        """Raise ValueError unless the saved histograms match the relations and the attributes."""
        shape = self.known.relation_count, HISTOGRAMS_PER_RELATION
        attribute_ids = range(-1, self.known.inputs.encoded.numbers.shape[1])
        validate_array(self.learned, "attributes", "int64", (*shape, 2), attribute_ids)
        validate_array(self.learned, "cuts", "float64", (*shape, CUT_COUNT))
        validate_array(self.learned, "ratios", "float32", (*shape, _BIN_COUNT))

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Compute the sum, minimum and maximum of each pair's log likelihood ratios, as [P, 3]."""
        return run_feature_kernel(
            _look_up_log_ratios,
            self.known,
            pairs,
            np.ascontiguousarray(self.known.inputs.encoded.numbers),
            self.learned["attributes"],
            self.learned["cuts"],
            self.learned["ratios"],
            column_count=len(_COLUMNS),
        )

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason:
        """Explain a forward triple by the value difference with the most extreme log ratio."""
        numbers = self.known.inputs.encoded.numbers
        attribute_names = list(self.known.inputs.space.scales)
        options = []
        for rank, (head_column, tail_column) in enumerate(self.learned["attributes"][relation]):
            difference = numbers[tail, tail_column] - numbers[head, head_column]
            if head_column >= 0 and not np.isnan(difference):
                bin_index = _assign_bins(self.learned["cuts"][relation, rank], difference)
                log_ratio = float(self.learned["ratios"][relation, rank, bin_index])
                options.append((log_ratio, head_column, tail_column))
        if not options:
            return Reason("One of the two lacks the numbers that would tell.")
        log_ratio, head_column, tail_column = max(options, key=lambda option: abs(option[0]))

        def format_value(entity: int, column: int) -> str:
            return (
                f"{say.format_entity(entity)} has {get_local_name(attribute_names[column])} "
                f"{format_number(numbers[entity, column])}"
            )

        return Reason(
            f"{format_value(head, head_column)}, and {format_value(tail, tail_column)}. Such a "
            f"difference is {np.exp(abs(log_ratio)):.1f} times "
            f"{'more' if log_ratio > 0 else 'less'} common with {say.format_relation(relation)} "
            "than by chance.",
            polarity=SUPPORTING if log_ratio > 0 else OPPOSING,
        )

    def _fit_histograms(self, relation: int) -> list[DifferenceHistogram]:
        """Fit a histogram of tail − head for each pair of attributes, against shuffled tails.

        Returns:
            The histograms whose gain is at least `MIN_GAIN`, best first.
        """
        numbers = self.known.inputs.encoded.numbers
        rng = np.random.default_rng(0)
        heads, tails = self.known.sample_relation_pairs(relation, MAX_SAMPLED_TRIPLES)
        head_numbers = numbers[heads]
        tail_numbers = numbers[tails]
        histograms = []
        for head_column in _select_densest_columns(head_numbers):
            for tail_column in _select_densest_columns(tail_numbers):
                has_both = ~np.isnan(head_numbers[:, head_column] + tail_numbers[:, tail_column])
                if has_both.sum() < MIN_TRIPLES:
                    continue
                head_values = head_numbers[has_both, head_column]
                tail_values = tail_numbers[has_both, tail_column]
                linked_differences = tail_values - head_values
                random_differences = rng.permutation(tail_values) - head_values
                pooled = np.sort(np.concatenate([linked_differences, random_differences]))
                cuts = pooled[np.arange(1, CUT_COUNT + 1) * len(pooled) // (CUT_COUNT + 1)]
                linked_counts, random_counts = (
                    np.bincount(_assign_bins(cuts, differences), minlength=_BIN_COUNT)
                    for differences in (linked_differences, random_differences)
                )
                log_ratios = np.log((linked_counts + _PSEUDOCOUNT) / (random_counts + _PSEUDOCOUNT))
                gain = (linked_counts - random_counts) @ log_ratios / 4
                if gain >= MIN_GAIN:
                    attributes = head_column, tail_column
                    histograms.append(DifferenceHistogram(gain, attributes, cuts, log_ratios))
        return sorted(histograms, key=lambda histogram: -histogram.gain)


def _assign_bins(cuts: np.ndarray, values: ArrayLike) -> np.ndarray:
    """Return each value's bin: 2i if it lies just below `cuts[i]`, and 2i + 1 if it equals it."""
    return np.searchsorted(cuts, values) + np.searchsorted(cuts, values, side="right")


def _select_densest_columns(values: np.ndarray) -> np.ndarray:
    """Return up to `MAX_TESTED_ATTRIBUTES` columns with the most finite values, densest first.

    A column with fewer than `MIN_TRIPLES` is omitted.
    """
    counts = np.isfinite(values).sum(0)
    columns = np.argsort(-counts, kind="stable")[:MAX_TESTED_ATTRIBUTES]
    return columns[counts[columns] >= MIN_TRIPLES]


@jit_serial
def _look_up_log_ratios(
    context: KernelContext,
    numbers: np.ndarray,
    attributes: np.ndarray,
    cuts: np.ndarray,
    log_ratios: np.ndarray,
) -> None:
    """Bin each pair's value differences, and write their log ratios' sum, minimum and maximum.

    `attributes`, `cuts` and `log_ratios` hold each forward relation's histograms. A difference with
    a missing value is skipped. The minimum is at most 0, and the maximum at least 0.
    """
    features = context.features
    for query in range(len(context.heads)):
        is_reciprocal, relation = divmod(context.relations[query], len(attributes))
        for rank in range(HISTOGRAMS_PER_RELATION):
            head_column = attributes[relation, rank, 0]
            tail_column = attributes[relation, rank, 1]
            if head_column < 0:
                continue
            for pair in range(context.offsets[query], context.offsets[query + 1]):
                head = context.heads[query]
                tail = context.tails[pair]
                if is_reciprocal:
                    head, tail = tail, head
                difference = numbers[tail, tail_column] - numbers[head, head_column]
                if np.isnan(difference):
                    continue
                bin_index = 0
                for cut_index in range(CUT_COUNT):
                    cut = cuts[relation, rank, cut_index]
                    bin_index += int(cut < difference) + int(cut <= difference)
                log_ratio = log_ratios[relation, rank, bin_index]
                features[pair, _SUM] += log_ratio
                features[pair, _MINIMUM] = min(features[pair, _MINIMUM], log_ratio)
                features[pair, _MAXIMUM] = max(features[pair, _MAXIMUM], log_ratio)
