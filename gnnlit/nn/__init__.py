"""Encoders, fusions, decoders and pair terms, and the model that combines them.

In tensor shapes, N is the number of entities, B the batch size and H the embedding dimension.
"""

from gnnlit.nn.decoders import ComplEx, ConvE, Decoder, DistMult
from gnnlit.nn.distances import BoxE, DistanceDecoder, RotatE, TransE
from gnnlit.nn.encoders import Encoder, Lookup, MessageLayer, MessagePassing
from gnnlit.nn.fusions import Fusion, Gate, LinearFusion, NoFusion, TanhFusion
from gnnlit.nn.model import Model
from gnnlit.nn.part import Sizes
from gnnlit.nn.rgcn import RGCN, BasisLayer, BlockLayer
from gnnlit.nn.terms import PairTerm
from gnnlit.settings import setting

__all__ = [
    "RGCN",
    "BasisLayer",
    "BlockLayer",
    "BoxE",
    "ComplEx",
    "ConvE",
    "Decoder",
    "DistMult",
    "DistanceDecoder",
    "Encoder",
    "Fusion",
    "Gate",
    "LinearFusion",
    "Lookup",
    "MessageLayer",
    "MessagePassing",
    "Model",
    "NoFusion",
    "PairTerm",
    "RotatE",
    "Sizes",
    "TanhFusion",
    "TransE",
    "setting",
]
