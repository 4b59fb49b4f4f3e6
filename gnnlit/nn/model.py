"""The link prediction model, and a version of it that holds only parameter shapes."""

from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn

from gnnlit.nn.baselines import MTKGNN
from gnnlit.nn.decoders import Decoder
from gnnlit.nn.encoders import Encoder
from gnnlit.nn.part import Part, Sizes
from gnnlit.nn.terms import PairTerm
from gnnlit.settings import Settings

if TYPE_CHECKING:
    from dgl import DGLGraph

    from gnnlit.features.inputs import Inputs


class Model(Part):
    """Entity embeddings, a graph encoder over them, a decoder and any pair terms."""

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        self.entities = self.embedding(sizes.entities)
        self.decoder = Decoder.get_registered_class(settings.decoder)(sizes, settings)
        self.encoder = Encoder.get_registered_class(settings.encoder)(sizes, settings)
        is_multitask = settings.baseline == "mtkgnn"
        self.attribute_regressor = MTKGNN(sizes, settings) if is_multitask else None
        self.terms = nn.ModuleDict()
        for name in PairTerm.get_selected_names(settings):
            term_class = PairTerm.get_registered_class(name)
            if term_class.is_jointly_trained:
                self.terms[name] = term_class(sizes, settings)

    def embeddings(self) -> list[Tensor]:
        return [self.entities]

    @property
    def pair_terms(self) -> tuple[PairTerm, ...]:
        """The pair terms that are trained jointly with the model."""
        return cast(tuple[PairTerm, ...], tuple(self.terms.values()))

    def read_inputs(self, inputs: "Inputs") -> None:
        """Pass the graph's `inputs` to the parts that cache data from them."""
        if self.attribute_regressor is not None:
            self.attribute_regressor.read_inputs(inputs)
        for term in self.pair_terms:
            term.read(inputs)

    def forward(self, graph: "DGLGraph") -> Tensor:
        """Return the encoder's output for every entity, of shape [entity_count, dim]."""
        return self.encoder(graph, self.entities)


def build_meta_model(sizes: Sizes, settings: Settings) -> Model:
    """Build a model on the meta device, to inspect parameter shapes without allocating them.

    If a custom part reads tensor values in its constructor, build an ordinary model instead, and
    leave the global random state unchanged.
    """
    try:
        with torch.device("meta"):
            return Model(sizes, settings)
    except RuntimeError:
        with torch.random.fork_rng(devices=[]):
            return Model(sizes, settings)
