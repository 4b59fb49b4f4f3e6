"""TF-IDF overlap of the head's and the candidate's words, trigrams and category values."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from gnnlit.evidence.accumulator import (
    KernelContext,
    acquire_slot,
    begin_query,
    create_accumulator,
    finish_query,
    run_feature_kernel,
    run_proposal_kernel,
    write_top_ids,
)
from gnnlit.evidence.adjacency import RelationalCsr
from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.feature_index import FeatureIndex
from gnnlit.evidence.reasons import (
    OPPOSING,
    SUPPORTING,
    Reason,
    TripleFormatter,
    format_list,
    format_percent,
)
from gnnlit.evidence.signals.base import Signal, log_scale_in_place
from gnnlit.features.inputs import Inputs
from gnnlit.kernels.cpu.jit import jit_serial
from gnnlit.utils.formatting import format_count

# Retrieval follows only a head's highest-weighted tokens, and skips the frequent ones.
MAX_RETRIEVAL_TOKENS = 16
MAX_RETRIEVAL_POSTINGS = 200
POSITION_DECAY = 4  # a word this many positions into a text has half the weight of the first
MAX_CITED_TOKENS = 5


class CsrArrays(NamedTuple):
    """A sparse matrix as CSR arrays, which Numba kernels can read."""

    offsets: np.ndarray  # int64
    columns: np.ndarray  # int32
    weights: np.ndarray  # float32

    @classmethod
    def from_matrix(cls, matrix: sparse.sparray) -> Self:
        """Copy a SciPy sparse matrix of any format."""
        csr = matrix.tocsr()
        return cls(
            csr.indptr.astype(np.int64), csr.indices.astype(np.int32), csr.data.astype(np.float32)
        )


class TokenProduct(NamedTuple):
    """A similarity: the dot product of a head's and a candidate's token weights."""

    head_weights: CsrArrays  # [N, tokens]
    candidate_weights: CsrArrays  # [N, tokens]
    postings: CsrArrays  # [tokens, N]: the transpose of `candidate_weights`

    @classmethod
    def from_matrices(
        cls, head_weights: sparse.csr_array, candidate_weights: sparse.csr_array
    ) -> Self:
        """Build the product of two entity-by-token matrices, with an inverted index."""
        return cls(
            CsrArrays.from_matrix(head_weights),
            CsrArrays.from_matrix(candidate_weights),
            CsrArrays.from_matrix(candidate_weights.T),
        )

    @property
    def token_count(self) -> int:
        return len(self.postings.offsets) - 1


class TokenOverlapSignal(Signal):
    """A signal with one column for each of some `TokenProduct` similarities."""

    learned_keys = ()
    retrieval_columns: tuple[str, ...] = ()  # the similarities that also propose candidates

    @staticmethod
    def build_products(inputs: Inputs) -> dict[str, TokenProduct]:
        """Build the signal's token similarities, by column name."""
        raise NotImplementedError

    @property
    def _products(self) -> dict[str, TokenProduct]:
        return self.known.once(self.build_products)

    @property
    def columns(self) -> list[str]:  # type: ignore[override]
        has_tokens = any(len(product.head_weights.columns) for product in self._products.values())
        return list(self._products) if has_tokens else []

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Compute each token similarity of each pair's head and candidate, as [P, columns]."""
        similarities = [
            run_feature_kernel(
                _compute_dot_products,
                self.known,
                pairs,
                product,
                column_count=1,
                scratch_length=product.token_count,
            )
            for product in self._products.values()
        ]
        return np.hstack(similarities)

    def propose(self, asked: QueryBatch, count: int) -> np.ndarray | None:
        """Retrieve the `count` entities most similar to each head, by each `retrieval_columns`."""
        graph = self.known
        proposals = [
            run_proposal_kernel(
                _search_postings, graph, asked, graph.adjacency, self._products[column], count=count
            )
            for column in self.retrieval_columns
        ]
        return np.hstack(proposals) if proposals else None


class WordOverlapSignal(TokenOverlapSignal, name="words"):
    """TF-IDF cosines, and how much of one entity's name the other's text has, and how early."""

    retrieval_columns = ("all words", "names the candidate", "names the head")

    @staticmethod
    def build_products(inputs: Inputs) -> dict[str, TokenProduct]:
        """Build eight word similarities between the head's and the candidate's names and texts."""
        name_positions = inputs.tokens.names.positions
        text_positions = inputs.tokens.texts.positions
        idf = _compute_idf(name_positions + text_positions)
        all_tfidf = _normalise_sparse_rows((name_positions + text_positions).sign() * idf)
        name_tfidf = _normalise_sparse_rows(name_positions.sign() * idf)
        name_fractions = name_tfidf.power(2)  # each row sums to 1
        text_indicators = text_positions.sign()
        text_tfidf = _normalise_sparse_rows(text_indicators * idf)
        decayed_text = text_positions.astype(np.float32)
        decayed_text.data = POSITION_DECAY / (POSITION_DECAY - 1 + decayed_text.data)
        factors = {
            "all words": (all_tfidf, all_tfidf),
            "names": (name_tfidf, name_tfidf),
            "names the candidate": (text_tfidf, name_tfidf),
            "names the head": (name_tfidf, text_tfidf),
            "all of the candidate's name": (text_indicators, name_fractions),
            "all of the head's name": (name_fractions, text_indicators),
            "names the candidate early": (decayed_text, name_fractions),
            "names the head early": (name_fractions, decayed_text),
        }
        return {
            column: TokenProduct.from_matrices(head_weights, candidate_weights)
            for column, (head_weights, candidate_weights) in factors.items()
        }

    def measure(self, pairs: CandidateBatch) -> np.ndarray:
        """Compute the log-scaled word similarities of each pair's head and candidate."""
        return log_scale_in_place(super().measure(pairs), 0.3)

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason:
        """Explain a triple by the rarest words that its head and tail have in common."""
        shared_words = _find_shared_features(self.known.word_features, head, tail)
        if not len(shared_words):
            return Reason("Their names and texts have no word in common.", polarity=OPPOSING)
        vocabulary = self.known.inputs.tokens.texts.tokens
        words = format_list(f'"{vocabulary[word]}"' for word in shared_words[:MAX_CITED_TOKENS])
        if len(shared_words) > MAX_CITED_TOKENS:
            words = f"{format_count(len(shared_words), 'word')}, above all {words}"
        return Reason(f"Their names and texts share {words}.", polarity=SUPPORTING)


class TrigramOverlapSignal(TokenOverlapSignal, name="spelling"):
    """The TF-IDF cosine of character trigrams, which tolerates typing errors and inflection."""

    retrieval_columns = ("trigrams",)

    @staticmethod
    def build_products(inputs: Inputs) -> dict[str, TokenProduct]:
        """Build the TF-IDF cosine similarity of the entities' character trigrams."""
        return {"trigrams": _build_tfidf_cosine(inputs.tokens.trigrams.positions)}

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason:
        """Explain a triple by the trigram similarity of its head and tail."""
        cosine = self.measure(CandidateBatch.from_triple(head, relation, tail)).item()
        text = f"Their names and texts are {format_percent(cosine)} alike in spelling."
        return Reason(text, polarity=SUPPORTING if cosine >= 0.3 else OPPOSING)


class CategoryOverlapSignal(TokenOverlapSignal, name="categories"):
    """The TF-IDF cosine of the head's and the candidate's category values."""

    retrieval_columns = ("values",)

    @staticmethod
    def build_products(inputs: Inputs) -> dict[str, TokenProduct]:
        """Build the TF-IDF cosine similarity of the entities' category values."""
        return {"values": _build_tfidf_cosine(inputs.tokens.categories.positions)}

    def reason(self, head: int, relation: int, tail: int, say: TripleFormatter) -> Reason:
        """Explain a triple by the category values that its head and tail have in common."""
        categories = self.known.inputs.tokens.categories
        tail_values = categories.get_entity_tokens(tail)
        shared_values = [
            f'"{value}"' for value in categories.get_entity_tokens(head) if value in tail_values
        ]
        if not shared_values:
            return Reason("They have no category in common.", polarity=OPPOSING)
        text = f"Both have {format_list(shared_values[:MAX_CITED_TOKENS])}."
        return Reason(text, polarity=SUPPORTING)


def _find_shared_features(index: FeatureIndex, head: int, tail: int) -> np.ndarray:
    """Return the features that both `head` and `tail` have, the rarest first."""
    features = np.intersect1d(index.get_features(head), index.get_features(tail))
    posting_counts = index.posting_offsets[features + 1] - index.posting_offsets[features]
    return features[np.argsort(posting_counts, kind="stable")]


def _compute_idf(matrix: sparse.csr_array) -> np.ndarray:
    """Compute the smoothed inverse document frequency of each column of an entity-token matrix."""
    document_counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
    return np.log((matrix.shape[0] + 1) / (document_counts + 0.5)).astype(np.float32)


def _normalise_sparse_rows(matrix: sparse.sparray) -> sparse.csr_array:
    """Scale each nonzero row of a sparse matrix to unit L2 norm."""
    norms = np.sqrt(matrix.power(2).sum(1))
    return sparse.csr_array(matrix * (1 / np.maximum(norms, 1e-9))[:, None])


def _build_tfidf_cosine(matrix: sparse.csr_array) -> TokenProduct:
    """Build the cosine similarity of the rows of an entity-token matrix, with binary TF-IDF."""
    tfidf = _normalise_sparse_rows(matrix.sign() * _compute_idf(matrix))
    return TokenProduct.from_matrices(tfidf, tfidf)


@jit_serial
def _compute_dot_products(context: KernelContext, product: TokenProduct) -> None:
    """Write the sparse dot product of each pair's head and candidate rows to `context.features`."""
    head_offsets, head_tokens, head_weights = product.head_weights
    tail_offsets, tail_tokens, tail_weights = product.candidate_weights
    dense_head_row = context.slots.view(np.float32)
    for query in range(len(context.heads)):
        start = head_offsets[context.heads[query]]
        stop = head_offsets[context.heads[query] + 1]
        if start == stop:
            continue
        for entry in range(start, stop):
            dense_head_row[head_tokens[entry]] = head_weights[entry]
        for pair in range(context.offsets[query], context.offsets[query + 1]):
            tail = context.tails[pair]
            total = np.float32(0)
            for entry in range(tail_offsets[tail], tail_offsets[tail + 1]):
                # An unsigned index saves Numba's check for negative indices.
                total += dense_head_row[np.uint32(tail_tokens[entry])] * tail_weights[entry]
            context.features[pair, 0] = total
        for entry in range(start, stop):
            dense_head_row[head_tokens[entry]] = 0


@jit_serial
def _search_postings(
    context: KernelContext, adjacency: RelationalCsr, product: TokenProduct
) -> None:
    """Propose the entities most similar to each head, by a pruned search of an inverted index.

    Only the head's `MAX_RETRIEVAL_TOKENS` highest-weighted tokens are looked up, and a token with
    over `MAX_RETRIEVAL_POSTINGS` postings is skipped.
    """
    head_offsets, head_tokens, head_weights = product.head_weights
    posting_offsets, postings, posting_weights = product.postings
    accumulator = create_accumulator(context, 1)
    slots, entities, values, sizes = accumulator
    for query in range(len(context.heads)):
        head = context.heads[query]
        begin_query(accumulator, adjacency, context, query)
        start = head_offsets[head]
        stop = head_offsets[head + 1]
        top_entries = np.full(MAX_RETRIEVAL_TOKENS, -1)
        write_top_ids(head_weights[start:stop], np.arange(start, stop), top_entries)
        for entry in top_entries:
            if entry < 0:
                break
            token = head_tokens[entry]
            if posting_offsets[token + 1] - posting_offsets[token] > MAX_RETRIEVAL_POSTINGS:
                continue
            for posting in range(posting_offsets[token], posting_offsets[token + 1]):
                entity = postings[posting]
                slot = acquire_slot(slots, entities, sizes, entity) if entity != head else 0
                if slot > 0:
                    values[slot, 0] += head_weights[entry] * posting_weights[posting]
        finish_query(accumulator, adjacency, context, query)
