"""Importing this module registers all built-in model parts and signals, with their settings."""

from gnnlit.evidence import Signal
from gnnlit.nn import Decoder, Encoder, Fusion, PairTerm
from gnnlit.settings import Settings

__all__ = ["ROLES", "Settings"]

ROLES = (Encoder, Fusion, Decoder, PairTerm, Signal)
