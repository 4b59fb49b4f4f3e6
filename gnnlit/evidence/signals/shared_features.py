"""Rules with a constant: of the entities that share a feature, the fraction with an answer."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from gnnlit.evidence.accumulator import run_feature_kernel, run_proposal_kernel
from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.feature_index import FeatureIndex
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.reasons import (
    MAX_CITATIONS,
    OPPOSING,
    SUPPORTING,
    Reason,
    Triple,
    TripleFormatter,
)
from gnnlit.evidence.signals.base import Signal, log_scale_in_place
from gnnlit.evidence.signals.shared_feature_kernels import (
    MAX_CANDIDATE_FEATURES,
    PSEUDOCOUNT,
    STATISTICS,
    compute_candidate_rule_statistics,
    compute_head_rule_statistics,
    propose_by_answer_features,
    propose_by_head_features,
)
from gnnlit.kernels import contains_keys

_COLUMNS = [f"{side} {statistic}" for side in ("head's", "candidate's") for statistic in STATISTICS]
_COLUMN_SCALES = (0.001, 0.02, 0.02, 0.002) * 2


class FeatureRule(NamedTuple):
    """The rule that the entities with `feature` have the same relation and tail as `triple`."""

    triple: Triple
    feature: int
    confidence: float
    agreeing_peers: list[int]  # the other entities with the feature that have that tail
    voter_count: int  # the other entities with the feature that have the relation at all


class SharedFeatureSignal(Signal):
    """Confidences of the rules "an entity with feature f has this answer", for one feature type.

    For each feature of the head, the confidence is the fraction of the other entities with that
    feature that have the candidate as an answer. For each feature of the candidate, it is the
    fraction of the entities with that feature that are known answers of the query.
    """

    learned_keys = ()
    feature_noun: ClassVar[str]  # what explanations call a feature

    @property
    def feature_index(self) -> FeatureIndex:
        """The entities' features of this signal's type."""
        raise NotImplementedError

    def format_feature(self, feature: int, formatter: TripleFormatter) -> str:
        """Format `feature` as a verb phrase for a singular subject."""
        raise NotImplementedError

    def get_feature_triples(self, feature: int, entities: list[int]) -> list[Triple]:
        """Return the triples by which `entities` have `feature`; none if it is a literal."""
        return []

    @property
    def columns(self) -> list[str]:  # type: ignore[override]
        return _COLUMNS if len(self.feature_index.features) else []

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Compute log-scaled rule statistics for the head's and then the candidate's features."""
        index = self.feature_index
        statistics = [
            run_feature_kernel(
                kernel,
                self.known,
                pairs,
                self.known.adjacency,
                index,
                column_count=len(STATISTICS),
                scratch_length=index.feature_count,
            )
            for kernel in (compute_head_rule_statistics, compute_candidate_rule_statistics)
        ]
        return log_scale_in_place(np.hstack(statistics), _COLUMN_SCALES)

    def propose(self, asked: QueryBatch, count: int) -> np.ndarray | None:
        """Retrieve `count` entities by the head's features, and `count` by the known answers'."""
        index = self.feature_index
        proposals = [
            run_proposal_kernel(
                kernel,
                self.known,
                asked,
                self.known.adjacency,
                index,
                count=count,
                scratch_length=index.feature_count,
            )
            for kernel in (propose_by_head_features, propose_by_answer_features)
        ]
        return np.hstack(proposals)

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason:
        """Explain a triple by the most confident rule among the features of its head and tail."""
        rules = [
            rule
            for triple in self.known.get_both_directions(head, relation, tail)
            for rule in self._iter_supporting_rules(triple)
        ]
        if not rules:
            return Reason(
                f"Nothing that shares a {self.feature_noun} with {say.format_entity(head)} "
                f"{say.having(relation, tail, plural=False)}.",
                polarity=OPPOSING,
            )
        return self._explain_rule(max(rules, key=lambda rule: rule.confidence), say)

    def _iter_supporting_rules(self, triple: Triple) -> Iterator[FeatureRule]:
        """Yield a rule for each sampled feature that the head shares with the tail's heads."""
        graph = self.known
        head, relation, tail = triple
        known_heads = graph.get_answers(tail, graph.reciprocal(relation))
        features = self.feature_index.get_features(head)
        for feature in features[:: 1 + len(features) // MAX_CANDIDATE_FEATURES]:
            peers = self.feature_index.get_postings(feature)
            peers = peers[peers != head]
            agreeing_peers = peers[contains_keys(known_heads, peers)].tolist()
            if agreeing_peers:
                voter_count = int(np.sum(graph.find_groups(peers, relation) >= 0))
                confidence = len(agreeing_peers) / (voter_count + PSEUDOCOUNT)
                yield FeatureRule(triple, feature, confidence, agreeing_peers, voter_count)

    def _explain_rule(self, rule: FeatureRule, formatter: TripleFormatter) -> Reason:
        """Describe the rule's feature and how many entities with it agree, citing their triples."""
        head, relation, tail = rule.triple
        agreeing_count = len(rule.agreeing_peers)
        cited_peers = rule.agreeing_peers[:MAX_CITATIONS]
        premise = self.format_feature(rule.feature, formatter)
        conclusion = formatter.having(relation, tail, plural=agreeing_count > 1)
        singular_verb, plural_verb = ("is", "are") if premise.startswith("is ") else ("does", "do")
        if rule.voter_count > 1:
            quantity = "all" if agreeing_count == rule.voter_count else f"{agreeing_count:,}"
            evidence = (
                f"So {plural_verb} {rule.voter_count:,} others with some "
                f"{formatter.format_relation(relation)} link, and {quantity} of them {conclusion}"
            )
        else:
            peer_name = formatter.format_entity(cited_peers[0])
            evidence = f"So {singular_verb} {peer_name}, which {conclusion}"
        triples = self.get_feature_triples(rule.feature, [head, *cited_peers])
        triples += [(peer, relation, tail) for peer in cited_peers]
        text = f"{formatter.format_entity(head)} {premise}. {evidence}."
        return Reason(text, triples, SUPPORTING)


class SharedEdgeSignal(SharedFeatureSignal, name="peers"):
    """Rule confidences among the entities that have the same relation to the same tail."""

    feature_noun = "fact"

    @property
    def feature_index(self) -> FeatureIndex:
        return self.known.edge_features

    def format_feature(self, feature: int, formatter: TripleFormatter) -> str:
        """Format an edge feature, such as 'has "country: France"'."""
        return format_edge_feature(self.known, feature, formatter)

    def get_feature_triples(self, feature: int, entities: list[int]) -> list[Triple]:
        """Return the triple by which each of `entities` has the edge feature `feature`."""
        return get_edge_feature_triples(self.known, feature, entities)


class SharedValueSignal(SharedFeatureSignal, name="values"):
    """Rule confidences among the entities with the same category, or a number in the same bin."""

    feature_noun = "value"

    @property
    def feature_index(self) -> FeatureIndex:
        return self.known.value_features

    def format_feature(self, feature: int, formatter: TripleFormatter) -> str:
        """Format a value feature, such as 'has "colour: red"'."""
        return f'has "{self.known.format_value_feature(feature)}"'


class SharedTwoHopSignal(SharedFeatureSignal, name="kin"):
    """Rule confidences among the entities that reach one entity over two functional hops.

    Examples are the tracks of all an artist's albums, or the people born in one country's towns.
    """

    feature_noun = "neighbour's fact"

    @property
    def feature_index(self) -> FeatureIndex:
        return self.known.two_hop_features.feature_index

    @property
    def columns(self) -> list[str]:  # type: ignore[override]
        return _COLUMNS

    def propose(self, asked: QueryBatch, count: int) -> None:
        """Retrieve no candidates, because the `chains` signal reaches the same entities."""

    def format_feature(self, feature: int, formatter: TripleFormatter) -> str:
        """Format a two-hop feature, such as 'is linked by "album" to one that has "artist: X"'."""
        features = self.known.two_hop_features
        first_hop = formatter.format_relation(features.first_relations[feature])
        edge_feature = features.second_edge_features[feature]
        second_hop = format_edge_feature(self.known, edge_feature, formatter)
        return f"is linked by {first_hop} to one that {second_hop}"

    def get_feature_triples(self, feature: int, entities: list[int]) -> list[Triple]:
        """Return the first hops and then the second hops by which `entities` have `feature`."""
        features = self.known.two_hop_features
        relation = features.first_relations[feature]
        middles = [self.known.get_answers(entity, relation)[0] for entity in entities]
        first_hops = [
            (entity, relation, middle) for entity, middle in zip(entities, middles, strict=True)
        ]
        edge_feature = features.second_edge_features[feature]
        return first_hops + get_edge_feature_triples(self.known, edge_feature, middles)


class SharedWordSignal(SharedFeatureSignal, name="topics"):
    """Rule confidences among the entities with the same word in their names or texts."""

    feature_noun = "word"

    @property
    def feature_index(self) -> FeatureIndex:
        return self.known.word_features

    def format_feature(self, feature: int, formatter: TripleFormatter) -> str:
        """Format a word feature, such as 'is described with the word "river"'."""
        return f'is described with the word "{self.known.inputs.tokens.texts.tokens[feature]}"'


def format_edge_feature(graph: GraphIndex, feature: int, formatter: TripleFormatter) -> str:
    """Format the edge feature "has tail t by relation r" as a singular verb phrase."""
    relation = graph.reciprocal(graph.adjacency.group_relations[feature])
    return formatter.having(relation, graph.adjacency.group_entities[feature], plural=False)


def get_edge_feature_triples(graph: GraphIndex, feature: int, entities: list[int]) -> list[Triple]:
    """Return the triple by which each of `entities` has an edge feature, with it as the tail."""
    head = graph.adjacency.group_entities[feature]
    relation = graph.adjacency.group_relations[feature]
    return [(head, relation, entity) for entity in entities]
