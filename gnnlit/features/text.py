"""The encoding of texts as unit vectors. An entity without text gets a zero vector."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gnnlit.errors import GnnlitError

MAX_VOCABULARY_SIZE = 20_000
# Words, and single characters in the scripts that put no spaces between words.
_WORD_PATTERN = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+"


@dataclass(frozen=True)
class LsaEncoder:
    """Latent semantic analysis: TF-IDF and a truncated SVD, folded into one vector per word."""

    vocabulary: list[str]
    word_vectors: np.ndarray

    @classmethod
    def fit(cls, texts: list[str], dim: int) -> Self | None:
        """Fit word vectors of at most `dim` dimensions; return None if no word is in two texts."""
        texts = [text for text in texts if text]
        if len(texts) < 2:
            return None
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.utils.extmath import randomized_svd

        vectorizer = TfidfVectorizer(
            token_pattern=_WORD_PATTERN, binary=True, min_df=2, max_features=MAX_VOCABULARY_SIZE
        )
        try:
            matrix = vectorizer.fit_transform(texts)
        except ValueError:  # scikit-learn's error for an empty vocabulary
            return None
        _, _, components = randomized_svd(matrix, min(dim, *matrix.shape), random_state=0)
        word_vectors = np.ascontiguousarray(components.T * vectorizer.idf_[:, None], np.float32)
        return cls(vectorizer.get_feature_names_out().tolist(), word_vectors)

    def encode(self, texts: list[str]) -> np.ndarray:
        """Encode each text as the L2-normalised sum of its distinct words' vectors."""
        from sklearn.feature_extraction.text import CountVectorizer

        vectorizer = CountVectorizer(
            token_pattern=_WORD_PATTERN, binary=True, vocabulary=self.vocabulary
        )
        return normalise_rows(vectorizer.transform(texts) @ self.word_vectors)


def encode_with_model(model: str, texts: list[str], device: str) -> np.ndarray:
    """Encode `texts` with the sentence-transformers model of that name or directory.

    Returns:
        Float32 [len(texts), dim] with unit rows, or a zero row for an empty text.
    """
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise GnnlitError(
            f"A text model needs the sentence-transformers package ({error}). In the gnnlit "
            'directory, run: pip install ".[text]"'
        ) from None
    try:
        transformer = SentenceTransformer(model, device=device)
    except (OSError, ValueError) as error:
        raise GnnlitError(
            f"The text model {model!r} could not be loaded. Check its name and the network, or "
            f"give the directory of a downloaded model. The cause: {error}"
        ) from None
    row_by_text = {text: row for row, text in enumerate(dict.fromkeys(["", *texts]))}
    vectors = normalise_rows(transformer.encode(list(row_by_text)))
    vectors[row_by_text[""]] = 0
    return vectors[[row_by_text[text] for text in texts]]


def normalise_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to unit L2 norm, in float32. Zero rows stay zero."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(norms > 0, norms, 1)).astype(np.float32)
