"""The negatives that a batch's queries share, and the log-Q correction for sampling them."""

import torch
from torch import Tensor

DEGREE_EXPONENT = 0.5  # an entity is sampled in proportion to (1 + its degree) to this power


class SharedNegativeSampler:
    """Samples entities that, with the batch's answers, form the candidate set of a sampled softmax.

    If entity e is in that set with probability π(e), then P(e is the answer | query, set) is
    proportional to P(e | query) / π(e). So a softmax over the set, with log π subtracted from each
    score, has the same optimum as the softmax over all entities. Since the set has no duplicates,
    the answer is never also a negative.

    Attributes:
        log_inclusion_probabilities: log π, of shape [2, N]. Row 0 is for head candidates, and row 1
            for tail candidates.
    """

    def __init__(
        self, triples: Tensor, entity_count: int, steps_per_epoch: int, sample_size: int
    ) -> None:
        """Compute the proposal and the inclusion probabilities from the training `triples`."""
        heads, _, tails = triples.T
        degrees = torch.stack(
            [heads.bincount(minlength=entity_count), tails.bincount(minlength=entity_count)]
        )
        proposal = (1 + degrees.sum(0).double()) ** DEGREE_EXPONENT
        proposal /= proposal.sum()
        self.sample_size = sample_size
        self.cumulative_proposal = proposal.cumsum(0)
        self.is_exhaustive = sample_size >= entity_count
        if self.is_exhaustive:
            self.log_inclusion_probabilities = torch.zeros(2, entity_count)
        else:
            # Each triple is in exactly one of the epoch's batches.
            log_not_in_batch = torch.xlogy(degrees.double(), 1 - 1 / steps_per_epoch)
            log_not_sampled = torch.xlogy(sample_size, 1 - proposal)
            probabilities = -(log_not_in_batch + log_not_sampled).expm1()
            self.log_inclusion_probabilities = probabilities.log().float()

    def sample_negatives(self, generator: torch.Generator) -> Tensor:
        """Sample `sample_size` entity IDs with replacement, or return all if there are no more."""
        if self.is_exhaustive:
            return torch.arange(len(self.cumulative_proposal))
        uniforms = torch.rand(self.sample_size, generator=generator, dtype=torch.float64)
        return torch.searchsorted(self.cumulative_proposal[:-1], uniforms)
