"""An ablation study of the literals: variants of one model, each trained with several seeds."""

from gnnlit.experiments.ablation.study import Ablation, ablate

__all__ = ["Ablation", "ablate"]
