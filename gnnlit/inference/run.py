"""The public interface of a trained model, and its loading from a run directory."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch import Tensor

from gnnlit.errors import GnnlitError
from gnnlit.evaluation import Scorer
from gnnlit.evaluation.ranking import evaluate_splits
from gnnlit.inference.evaluate import compute_relation_metrics, compute_test_metrics, rank_triples
from gnnlit.inference.neighbors import find_nearest_entities
from gnnlit.inference.predict import (
    Candidates,
    PredictionOptions,
    list_known_answers,
    predict_query,
    predict_query_table,
)
from gnnlit.inference.score import score_triple_table
from gnnlit.inference.state import InferenceState, load_state
from gnnlit.inference.triple_tables import TRIPLE_COLUMNS
from gnnlit.inference.vocabulary import Vocabulary
from gnnlit.nn import Model
from gnnlit.settings import ResolvedSettings, Settings
from gnnlit.storage.layout import METRICS_FILE
from gnnlit.storage.loading import load_corrections, load_metrics
from gnnlit.storage.opening import open_run_directory
from gnnlit.utils.choices import Names

if TYPE_CHECKING:
    from gnnlit.calibration.calibrated_scorer import CalibratedScorer
    from gnnlit.data.readers.format import TableSource
    from gnnlit.data.vectors import VectorSource
    from gnnlit.features.inputs import Inputs
    from gnnlit.inference.audit import TripleAuditor
    from gnnlit.inference.imputation import AttributeImputer


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A trained link-prediction model that answers queries by entity and relation name."""

    state: InferenceState

    @property
    def path(self) -> Path:
        """The run directory."""
        return self.state.directory.path

    @property
    def settings(self) -> ResolvedSettings:
        """The settings that the run was trained with."""
        return self.state.settings

    @property
    def entities(self) -> Vocabulary:
        """The entities' `identifiers` and `names` by ID; `find(name)` returns an ID."""
        return self.state.entities

    @property
    def relations(self) -> Vocabulary:
        """The relations' `identifiers` and `names` by ID; `find(name)` returns an ID."""
        return self.state.relations

    @property
    def triples(self) -> dict[str, Tensor]:
        """The (head, relation, tail) IDs of each split, of shape [triple_count, 3]."""
        return self.state.splits

    @property
    def facts(self) -> Tensor:
        """The triples of all splits."""
        return self.state.all_triples

    @property
    def rejected(self) -> Tensor:
        """The triples that any split or the corrections label as false."""
        return self.state.components.false_triples

    @property
    def learned_from(self) -> tuple[str, ...]:
        """The names of the splits that the model and the signals have as their input."""
        return self.state.observed_splits

    @property
    def notes(self) -> list[str]:
        """The messages from reading the sources of `with_entities` or `on`."""
        return list(self.state.notes)

    @property
    def scorer(self) -> Scorer:
        """The first stage: the `decoder`, and the encoded `entities` [entity_count, dim]."""
        return self.state.scorer

    @property
    def model(self) -> Model:
        """The encoder and decoder, in eval mode: `model(inputs.graph)` is `scorer.entities`."""
        return self.state.components.model

    @property
    def inputs(self) -> "Inputs":
        """The graph and the features that the model was trained on."""
        return self.state.components.training_inputs

    @property
    def stages(self) -> "CalibratedScorer":
        """The second stage: the `reranker`, and the `calibrator` that gives the probabilities."""
        return self.state.components.calibrated_scorer

    @property
    def is_ranked(self) -> bool:
        """Whether the reranker gives the scores. Otherwise the decoder does."""
        return self.state.uses_reranker

    @cached_property
    def measured(self) -> "Run":
        """The run with the model that saw no held-out triple; on a given split, the run itself."""
        measured_state = self.state.measured
        return self if measured_state is self.state else Run(measured_state)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The contents of metrics.json."""
        return load_metrics(self.state.directory)

    @cached_property
    def corrections(self) -> pd.DataFrame:
        """The review decisions that `update` applied: head, relation, tail and a Boolean label."""
        rows = load_corrections(self.state.directory)
        return pd.DataFrame(rows, columns=[*TRIPLE_COLUMNS, "label"])

    @cached_property
    def triple_auditor(self) -> "TripleAuditor":
        """The error detector that `audit` uses. It caches the triples' error probabilities."""
        from gnnlit.inference.audit import TripleAuditor  # slow: it imports Numba and scikit-learn

        return TripleAuditor(self.state)

    @cached_property
    def _attribute_imputer(self) -> "AttributeImputer":
        from gnnlit.inference.imputation import AttributeImputer  # scikit-learn is slow to import

        return AttributeImputer(self.state)

    def predict(
        self,
        *,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        top: int = 10,
        include_known: bool = False,
        candidates: Candidates = None,
        encoding: str = "utf-8",
    ) -> pd.DataFrame:
        """Predict the `top` answers for whichever of `head`, `relation` and `tail` is omitted.

        The columns are entity (or relation), name, score, probability (calibrated) and share (the
        softmax probability). Triples of any split are filtered out unless `include_known`, which
        adds the column known. `candidates` restricts the answers to a list or a file of names.
        """
        options = PredictionOptions(top, include_known, candidates, encoding)
        return predict_query(self.state, (head, relation, tail), options)

    def known(
        self, *, head: str | None = None, relation: str | None = None, tail: str | None = None
    ) -> list[str]:
        """List the identifiers of the query's answers in the data, which `predict` filters out."""
        return list_known_answers(self.state, (head, relation, tail))

    def predict_many(
        self,
        queries: "TableSource",
        *,
        top: int = 10,
        include_known: bool = False,
        candidates: Candidates = None,
        encoding: str = "utf-8",
    ) -> pd.DataFrame:
        """Run `predict` for each row of a file or data frame of triples with one empty cell.

        Each answer is a row that starts with its query. A query that cannot be answered keeps one
        row, with the reason in the column problem.
        """
        options = PredictionOptions(top, include_known, candidates, encoding)
        return predict_query_table(self.state, queries, options)

    def score(self, triples: "TableSource", *, encoding: str = "utf-8") -> pd.DataFrame:
        """Score each row of a file or data frame of triples, keeping their order.

        score and probability are those of the tail query, as `predict` gives them; head_score and
        head_probability are those of the head query. A row that cannot be scored has the reason in
        the column problem.
        """
        return score_triple_table(self.state, triples, encoding)

    def explain(self, *, head: str, relation: str, tail: str) -> pd.DataFrame:
        """Explain why a triple is likely or not, with a row for each reason, the strongest first.

        The columns are signal, weight (negative if the reason is against the triple), text, and
        facts, a list of the cited [head, relation, tail]. `attrs["probability"]` is the triple's.
        """
        from gnnlit.inference.explain import explain_triple  # the signals are slow to import

        triple = (
            self.entities.find(str(head)),
            self.relations.find(str(relation)),
            self.entities.find(str(tail)),
        )
        return explain_triple(self.state, triple)

    def fill(
        self, attributes: Names | None = None, *, entities: Names | None = None
    ) -> pd.DataFrame:
        """Impute the missing numbers, dates and categories, of all attributes or of those named.

        The columns are entity, name, attribute and value; then low and high, a 90% conformal
        interval, or for a category its probability. An end date has the probability that the event
        has occurred at all, and below 0.5 it is listed only for named `entities`. `attrs["errors"]`
        has each attribute's cross-validated error and that of the median or the most frequent
        value, and `attrs["notes"]` says what was skipped.
        """
        return self._attribute_imputer.impute_values(attributes, entities)

    def audit(self, *, top: int = 20, values: bool = False) -> pd.DataFrame:
        """List the stored triples that are most likely to be wrong, the most suspect first.

        The columns are head, relation, tail, probability (that the triple is true) and instead (the
        likeliest other tail), and then their names. `attrs["expected"]` is the expected number of
        wrong triples in the graph. The first call scores all triples, and later calls reuse that.

        With `values`, list the stored numbers, dates and categories: entity, name, attribute,
        value, instead (the predicted value), low and high (its 90% interval), surprise (the outlier
        score), and swapped_with, another attribute whose value seems to be exchanged with this one.
        """
        if values:
            return self._attribute_imputer.list_outliers(top)
        return self.triple_auditor.list_suspects(top)

    def evaluate(
        self,
        test: "TableSource | None" = None,
        *,
        valid: "TableSource | None" = None,
        encoding: str = "utf-8",
    ) -> dict[str, dict[str, Any]]:
        """Compute filtered ranking metrics of the valid and test splits, or of a `test` file.

        If that file has a label column, add accuracy, auc and average_precision. The classification
        thresholds are fitted on the labelled rows of `valid`, and are otherwise 0.5.
        """
        if test is None and valid is None:
            measured_state = self.state.measured
            return evaluate_splits(measured_state.query_scorer, measured_state.splits)
        test_ranks = self.ranks("test" if test is None else test, encoding=encoding)
        valid_ranks = None if valid is None else self.ranks(valid, encoding=encoding)
        return {"test": compute_test_metrics(self.state, test_ranks, valid_ranks)}

    def ranks(self, triples: "TableSource" = "test", *, encoding: str = "utf-8") -> pd.DataFrame:
        """Compute the filtered tail_rank and head_rank of each triple of "valid", "test" or a file.

        Rows with unknown names, duplicates and training triples have a problem instead of ranks.
        Labelled rows also get the probability that they would have if they were not stored, and
        only the true ones among them are ranked.
        """
        return rank_triples(self.state, triples, encoding)

    def evaluate_relations(
        self, triples: "TableSource" = "test", *, encoding: str = "utf-8"
    ) -> pd.DataFrame:
        """Compute the ranking metrics of each relation, over the rows of `ranks`."""
        return compute_relation_metrics(self.ranks(triples, encoding=encoding))

    def neighbors(self, name: str, *, top: int = 10, space: str = "model") -> pd.DataFrame:
        """List the entities most similar to `name`, in the space "model" or "literals"."""
        return find_nearest_entities(self.state, name, top, space)

    def with_entities(
        self,
        *,
        literals: "TableSource | Iterable[TableSource]" = (),
        triples: "TableSource | None" = None,
        vectors: "VectorSource" = None,
        encoding: str = "utf-8",
        decimal: str | None = None,
        date_order: str | None = None,
    ) -> "Run":
        """Return a copy that also has unseen entities, from their literals, their edges or both.

        Nothing is trained or saved, and the existing entities' embeddings do not change.
        """
        from gnnlit.inference.new_entities import extend_state  # the readers are slow to import

        read_options = {"encoding": encoding, "decimal": decimal, "date_order": date_order}
        return Run(extend_state(self.state, literals, triples, vectors, read_options))

    def on(self, graph: Any, *, vectors: "VectorSource" = None, **reading: Any) -> "Run":
        """Transfer this run to another graph, with the same relations and different entities.

        `graph` is a `KnowledgeGraph`, or anything that `load_graph` reads with the options
        `reading`. Its training triples and literals are the evidence. Nothing is trained or saved.
        """
        from gnnlit.data.sources import load_graph_and_vectors  # the readers are slow to import
        from gnnlit.inference.transfer import transfer_state

        graph, entity_vectors = load_graph_and_vectors(graph, vectors, self.settings.seed, reading)
        return Run(transfer_state(self.state, graph, entity_vectors))

    def __repr__(self) -> str:
        settings = self.settings
        architecture = f"{settings.encoder} + {settings.fusion} + {settings.decoder}"
        return f"<Run {self.path}: {architecture}, {len(self.entities.names):,} entities>"


def load_run(path: str | os.PathLike[str], *, device: str = "auto") -> Run:
    """Load a finished run, whichever device it was trained on. `device` is auto, cpu or cuda."""
    device = Settings.from_values(device=device).device
    directory = open_run_directory(Path(path).expanduser().absolute())
    if not directory.is_finished:
        command = "train" if directory.read_manifest().update_origin is None else "update"
        raise GnnlitError(
            f"{path} has not finished training: it has no {METRICS_FILE}. If it was stopped, "
            f"repeat its `gnnlit {command}` command with --resume."
        )
    return Run(load_state(directory, device))
