"""Pair terms adjust the decoder's scores by features of the (head, candidate) pair."""

import copy
from typing import TYPE_CHECKING, Any, ClassVar, Self

from torch import Tensor

from gnnlit.nn.part import Part
from gnnlit.settings import Settings

if TYPE_CHECKING:
    from gnnlit.features.inputs import Inputs


class PairTerm(Part):
    """A score adjustment: `forward(scores [B, N], heads [B], relations [B]) -> [B, N]`."""

    registry: ClassVar[dict[str, Any]] = {}
    title = "pair term"
    reads_edges: ClassVar[bool] = True
    reads_literals: ClassVar[bool] = True
    is_jointly_trained: ClassVar[bool] = True  # derived: false if the class defines `fit`

    def __init_subclass__(cls, name: str | None = None) -> None:
        """Register the subclass, and exclude it from joint training if it defines `fit`."""
        super().__init_subclass__(name)
        cls.is_jointly_trained = cls.fit is PairTerm.fit

    @classmethod
    def get_selected_names(cls, settings: Settings) -> tuple[str, ...]:
        """Return the distinct names in `settings.terms`, and the one that the baseline implies."""
        implied_names = ["kbln"] if settings.baseline == "kbln" else []
        return tuple(dict.fromkeys([*settings.terms, *implied_names]))

    def read(self, inputs: "Inputs") -> None:
        """Cache data from the graph: before training, after loading and when entities are added."""

    def prepare(self, inputs: "Inputs") -> None:
        """Initialise parameters or buffers from the training graph, once, after `read`."""

    def fit(self, scorer: Any, valid: Tensor) -> None:
        """Fit the term to validation triples [T, 3]. Overriding this disables joint training."""

    def forward(self, scores: Tensor, heads: Tensor, relations: Tensor) -> Tensor:
        raise NotImplementedError

    def on(self, inputs: "Inputs") -> Self:
        """Return a deep copy of this term that has read another graph's `inputs`."""
        term = copy.deepcopy(self)
        term.read(inputs)
        return term
