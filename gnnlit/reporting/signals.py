"""The contribution of each signal to the reranker's scores of true tails, by relation."""

import pandas as pd

from gnnlit.evidence.attribution import attribute_triple_score
from gnnlit.inference.run import Run

MAX_RELATIONS = 20
MAX_TRIPLES_PER_RELATION = 12
MAX_SIGNALS = 10


def compute_mean_attributions(run: Run, split: str) -> pd.DataFrame:
    """Average the signal weights of `Run.explain` over a sample of each relation's triples.

    Returns:
        A table with a row for each of the most frequent relations of `split`, by name, and a
        column for each of the signals with the largest absolute weights; both in descending order.
    """
    triples = run.triples[split]
    relations = pd.Series(triples[:, 1].numpy()).sample(frac=1, random_state=0)
    top_relations = relations.value_counts().index[:MAX_RELATIONS]
    relations = relations[relations.isin(top_relations)]
    sample = relations.groupby(relations).head(MAX_TRIPLES_PER_RELATION)
    reranker = run.stages.reranker
    attributions = []
    for row in sample.index:
        (triple_batch,) = reranker.iter_triple_batches(triples[row : row + 1])
        attributions.append(attribute_triple_score(reranker, triple_batch))
    means = pd.DataFrame(attributions).groupby(sample.to_numpy()).mean().loc[top_relations]
    top_signals = means.abs().sum().nlargest(MAX_SIGNALS).index
    return means[top_signals].rename(index=lambda relation: run.relations.names[relation])
