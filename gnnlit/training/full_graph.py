"""Full-graph training, in which the encoder runs on all entities."""

from torch import Tensor

from gnnlit.evaluation import Scorer
from gnnlit.features.inputs import Inputs
from gnnlit.kernels import TripleIndex
from gnnlit.nn import Model
from gnnlit.settings import ResolvedSettings
from gnnlit.training.objectives.multitask import MultitaskObjective
from gnnlit.training.objectives.negatives import NegativeSamplingObjective
from gnnlit.training.objectives.one_to_n import OneToNObjective
from gnnlit.training.strategy import TrainingStrategy, count_encoder_layers, count_query_activations


class FullGraphStrategy(TrainingStrategy):
    """One process holds the whole model, and trains it 1-N or by negative sampling."""

    bytes_per_triple = 600

    def __init__(
        self, queries: TripleIndex[Tensor], inputs: Inputs, settings: ResolvedSettings
    ) -> None:
        super().__init__(inputs, settings)
        if settings.negatives:
            self.objective = NegativeSamplingObjective(inputs, settings)
        elif settings.baseline == "mtkgnn":
            self.objective = MultitaskObjective(queries, inputs, settings)
        else:
            self.objective = OneToNObjective(queries, inputs, settings)

    @staticmethod
    def estimate_element_count(
        model: Model,
        settings: ResolvedSettings,
        triple_count: int,
        worker_count: int,
        max_degree: int,
    ) -> float:
        """Estimate the peak float32 count of the parameters, optimizer state and activations."""
        sizes = model.sizes
        parameter_count = sum(parameter.numel() for parameter in model.parameters())
        elements_per_entity = (
            4 * count_encoder_layers(model) * settings.dim + sizes.literals + sizes.vectors
        )
        batch_size = min(settings.batch_size, 2 * triple_count)
        query_elements = 10 * batch_size * count_query_activations(model)
        score_elements = 4 * min(batch_size, 256) * sizes.entities  # a few loss or ranking tiles
        # Each parameter has a gradient, two moments and the best epoch's copy.
        state_elements = 5 * parameter_count
        entity_elements = sizes.entities * elements_per_entity
        return state_elements + entity_elements + query_elements + score_elements

    def build_scorer(self, model: Model) -> Scorer:
        """Put `model` in eval mode, encode the whole graph, and return a scorer over the result."""
        return Scorer(model.decoder, model.eval()(self.inputs.graph), model.pair_terms)
