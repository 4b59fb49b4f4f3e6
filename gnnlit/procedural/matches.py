"""The matches@k metric: whether qualities with similar rules get similar vectors."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import hypergeom

from gnnlit.errors import GnnlitError
from gnnlit.procedural.rules import Rules
from gnnlit.utils.choices import Names, to_name_list, validate_choices
from gnnlit.utils.formatting import format_count

SIMILARITIES = ("overlap", "agreement")


class Matches:
    """The mean overlap of a quality's k nearest neighbours by vector and by rule similarity.

    `chance` is the expected score of randomly drawn neighbours.

    Args:
        similarity: overlap counts the parameters that two qualities have in common. agreement,
            which the paper's code uses, also counts those that both lack.
        tie_aware: Whether any quality that ties with the k-th most similar can count as a match.
            If not, as in the paper's code, a tie is broken in favour of the earlier name.
        exclude: Qualities that are neither queries nor neighbours.
    """

    def __init__(
        self,
        rules: Rules,
        k: int = 3,
        *,
        similarity: str = "overlap",
        tie_aware: bool = True,
        exclude: Names = (),
    ) -> None:
        """Compute each quality's k most similar qualities by their rules, and `chance`."""
        validate_choices("similarity", similarity, SIMILARITIES)
        self.rules = rules
        self.k = k
        self.similarity = similarity
        self.tie_aware = tie_aware
        excluded_indices = [rules.get_quality_index(name) for name in to_name_list(exclude)]
        self._scored_indices = np.setdiff1d(np.arange(len(rules.qualities)), excluded_indices)
        self._validate_k()

        incidence = rules.incidence()[self._scored_indices]
        similarities = incidence @ incidence.T
        if similarity == "agreement":
            similarities += (1 - incidence) @ (1 - incidence).T
        top_indices = _find_nearest_neighbours(-similarities, k)
        # Strict neighbours are in the top k however ties are broken; tied ones fill the rest.
        if tie_aware:
            threshold = np.take_along_axis(similarities, top_indices[:, -1:], axis=1)
            np.fill_diagonal(similarities, -1)
            self._is_strict_neighbour = similarities > threshold
            self._is_tied_neighbour = similarities == threshold
        else:
            self._is_strict_neighbour = np.zeros(similarities.shape, bool)
            self._is_tied_neighbour = np.zeros(similarities.shape, bool)
            np.put_along_axis(self._is_strict_neighbour, top_indices, True, axis=1)
        self._max_tied_matches = k - self._is_strict_neighbour.sum(1)
        self.chance = self._compute_random_baseline()

    def score(self, vectors: pd.DataFrame | np.ndarray) -> float:
        """Compute matches@k, from 0 to k, for `vectors` in the order of `rules.qualities`."""
        points = np.asarray(vectors, float)
        if points.ndim != 2 or len(points) != len(self.rules.qualities):
            raise GnnlitError(
                f"vectors has shape {points.shape}; expected a row for each of "
                f"{len(self.rules.qualities)} qualities. Use `aggregate` on node vectors."
            )
        if not np.isfinite(points).all():
            raise GnnlitError("vectors contains NaN or infinity; expected finite numbers.")
        points = points[self._scored_indices]
        nearest = _find_nearest_neighbours(cdist(points, points), self.k)
        strict_matches = np.take_along_axis(self._is_strict_neighbour, nearest, axis=1).sum(1)
        tied_matches = np.take_along_axis(self._is_tied_neighbour, nearest, axis=1).sum(1)
        return float(np.mean(strict_matches + np.minimum(tied_matches, self._max_tied_matches)))

    def _compute_random_baseline(self) -> float:
        """Compute the expected matches@k of k neighbours drawn uniformly without replacement."""
        candidate_count = len(self._scored_indices) - 1
        tied_counts = np.arange(self.k + 1)[:, None]
        probabilities = hypergeom.pmf(
            tied_counts, candidate_count, self._is_tied_neighbour.sum(1), self.k
        )
        tied_matches = (probabilities * np.minimum(tied_counts, self._max_tied_matches)).sum(0)
        strict_matches = self.k * self._is_strict_neighbour.sum(1) / candidate_count
        return float(np.mean(strict_matches + tied_matches))

    def _validate_k(self) -> None:
        """Raise `GnnlitError` unless k is at least 1 and below the number of scored qualities."""
        quality_count = len(self._scored_indices)
        if self.k < 1:
            raise GnnlitError(f"k, the number of neighbours, must be at least 1, not {self.k}.")
        if self.k >= quality_count:
            remedy = (
                f"Set k to {quality_count - 1} or less."
                if quality_count > 1
                else "Add rules for other qualities."
            )
            raise GnnlitError(
                f"k = {self.k} must be less than the number of qualities, as each is compared with "
                f"the others. {self.rules.source} has {format_count(quality_count, 'quality')} to "
                f"score. {remedy}"
            )


def _find_nearest_neighbours(distances: np.ndarray, k: int) -> np.ndarray:
    """Return the columns of each row's k smallest off-diagonal `distances`; ties go by column."""
    off_diagonal = np.where(np.eye(len(distances), dtype=bool), np.inf, distances)
    return np.argsort(off_diagonal, axis=1, kind="stable")[:, :k]
