"""Reusing an earlier run's rankers, calibrator and learned signal state in an update."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from gnnlit.calibration.calibrator import ProbabilityCalibrator
from gnnlit.evaluation import Scorer
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.fitting import CALIBRATION_SIGNALS, build_graph_index
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.reranking import RerankingScorer
from gnnlit.evidence.signals import LearnedArrays
from gnnlit.inference.run import Run
from gnnlit.storage.reranker import load_feature_extractor, load_rankers, load_signal_columns


@dataclass(frozen=True, eq=False)
class RankerSource:
    """An earlier run, with the same relations, whose second stage an update takes over.

    Attributes:
        old_entity_ids: The ID in `run` of each current entity, or -1 for a new one; int64 [N].
    """

    run: Run
    old_entity_ids: Tensor

    def load_learned_arrays(self, *, measured: bool) -> dict[str, LearnedArrays]:
        """Load what each signal has learned, such as rules, unless it refers to entity IDs.

        It was learned from random samples, and other samples would perturb unrelated answers.

        Args:
            measured: Take it from the run's measured model instead of its final one.
        """
        extractor = load_feature_extractor(
            self.run.state.directory, self._graph_index, self.run.settings, measured=measured
        )
        return {
            name: signal.learned
            for name, signal in extractor.signals.items()
            if not signal.learns_entities
        }

    def has_same_features(self, extractor: FeatureExtractor) -> bool:
        """Return whether `extractor` gives the feature columns that the run's rankers expect.

        It does not if a signal has gained or lost its input.
        """
        saved_columns = load_signal_columns(self.run.state.directory)
        return _select_ranker_signals(extractor).columns == saved_columns

    def load_reranker(
        self, extractor: FeatureExtractor, decoder_scorer: Scorer, valid_triples: Tensor
    ) -> tuple[RerankingScorer, ProbabilityCalibrator]:
        """Load the run's calibrator, and its rankers as a reranker over the new `extractor`."""
        extractor = _select_ranker_signals(extractor)
        ensemble, calibrator = load_rankers(
            self.run.state.directory, extractor, self.run.scorer.entity_count
        )
        reranker = RerankingScorer(
            extractor,
            ensemble.remap_entities(self.old_entity_ids),
            decoder_scorer if ensemble.stacked else None,
            valid_triples,
        )
        return reranker, calibrator

    def get_ranker_record(self) -> dict[str, Any]:
        """Return the entries of the run's metrics.json that describe how its ranker was chosen."""
        metrics = self.run.metrics
        return {key: metrics[key] for key in ("ranker", "shortlist_mrr") if key in metrics}

    @cached_property
    def _graph_index(self) -> GraphIndex:
        """The run's own graph, against which its saved signal state is validated."""
        return build_graph_index(self.run.inputs, self.run.scorer, self.run.settings)


def _select_ranker_signals(extractor: FeatureExtractor) -> FeatureExtractor:
    """Return `extractor` without the signals that only the counting baselines use."""
    return extractor.select_signals(extractor.settings.signals or CALIBRATION_SIGNALS)
