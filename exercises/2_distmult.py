# %% [markdown]
# # 2. DistMult, 1-N scoring and filtered ranks
#
# An **embedding model** learns a vector for each entity and each relation, such that true triples
# get high scores. Here you write one, train it and evaluate it as papers do. It uses no literals.
#
# From now on we work on the European part of `world`, which trains in seconds.

# %%
from collections import defaultdict

import torch
from course import check, load_europe, plots, select_workload
from sklearn.manifold import TSNE
from torch.nn import functional

data = load_europe()
print(data)

# %% [markdown]
# ## Task 1: score a triple
#
# DistMult (Yang et al. 2015) multiplies the three vectors, coordinate by coordinate, and sums:
#
# $$\mathrm{score}(h, r, t) = \sum_i h_i \, r_i \, t_i$$


# %%
def score_distmult(heads, relations, tails):
    """Return the scores [B] of B triples, from their vectors, each [B, H]."""
    # BEGIN SOLUTION
    return (heads * relations * tails).sum(dim=1)
    # END SOLUTION


check(score_distmult)

# %% [markdown]
# **Question.** Swap the head and the tail. What happens to the score? For which of `borders` and
# `country` is that a problem?

# %% [markdown]
# **Answer.** Nothing: DistMult is symmetric. That suits `borders`. But it gives (Portugal, country,
# Porto) the score of (Porto, country, Portugal), and only one of them is true.

# %% [markdown]
# We ask two **queries** of each triple: (h, r, ?) and (?, r, t). The second is rewritten as
# (t, r + R, ?), with a **reciprocal relation** that has its own vector. These are the reversed
# edges of notebook 1. Every query now asks for a tail.


# %%
def add_reciprocal_triples(triples):
    """Append (t, r + R, h) for each (h, r, t) of `triples` [T, 3], which gives [2T, 3]."""
    heads, relations, tails = torch.tensor(triples).T
    forward = torch.stack([heads, relations, tails], dim=1)
    backward = torch.stack([tails, relations + len(data.relations), heads], dim=1)
    return torch.cat([forward, backward])


train, valid, test = map(add_reciprocal_triples, (data.train, data.valid, data.test))

# %% [markdown]
# ## Task 2: score every entity at once
#
# To answer a query, we need the score of each of the N entities as its tail. The score is a dot
# product of the tail with the **query vector** $h \odot r$, so one matrix product gives them all.
# This is **1-N scoring**. Use no loop, and no tensor of shape [B, N, H].


# %%
def score_all_tails(heads, relations, entities):
    """Return the scores [B, N] of `entities` [N, H] as tails of B queries, from vectors [B, H]."""
    # BEGIN SOLUTION
    return (heads * relations) @ entities.T
    # END SOLUTION


check(score_all_tails)

# %% [markdown]
# ## Task 3: the loss
#
# The data holds no false triples. With 1-N scoring we need none: a softmax turns a row of scores
# into probabilities, so raising the right answer lowers all the others.
#
# $$L = -\frac{1}{B} \sum_b \log \frac{\exp s_{b,\,\mathrm{answer}(b)}}{\sum_n \exp s_{b,n}}$$
#
# `exp` overflows for large scores. Look at `log_softmax` or `functional.cross_entropy`.


# %%
def compute_one_to_n_loss(scores, answers):
    """Return the mean loss of `scores` [B, N], where `answers` [B] are the true tails' ids."""
    # BEGIN SOLUTION
    return functional.cross_entropy(scores, answers)
    # END SOLUTION


check(compute_one_to_n_loss)

# %% [markdown]
# ## Task 4: the filtered rank
#
# We judge a model by the **rank** that it gives a held-out answer, where 1 is best. Two details
# decide whether the metric means anything:
#
# - **Filtering.** (?, country, Germany) has many true answers. It is no error to put Berlin above
#   the one that we happen to ask about. So the other known answers are not **negatives**.
# - **Ties.** A model that gives every entity the same score must not come first. Each negative
#   that ties with the answer counts half.
#
# $$\mathrm{rank} = 1 + \#\{\text{negatives that score higher}\}
#   + \tfrac{1}{2} \#\{\text{negatives that score the same}\}$$


# %%
def compute_filtered_rank(scores, answer, known_answers):
    """Rank the id `answer` in `scores` [N]. `known_answers` lists all true answers, it included."""
    # BEGIN SOLUTION
    is_negative = torch.ones(len(scores), dtype=torch.bool)
    is_negative[known_answers] = False
    negatives = scores[is_negative]
    return 1 + (negatives > scores[answer]).sum() + (negatives == scores[answer]).sum() / 2
    # END SOLUTION


check(compute_filtered_rank)

# %% [markdown]
# ## Training
#
# The **mean reciprocal rank** (MRR) is the mean of 1 / rank. It is 1 for a perfect model. The loop
# below is made of your functions, and of a penalty on the size of the vectors that a batch used.

# %%
true_answers = defaultdict(list)
for head, relation, tail in torch.cat([train, valid, test]).tolist():
    true_answers[head, relation].append(tail)


@torch.no_grad()
def compute_ranks(triples, entities, relations, filtered=True):
    """Rank the tail of each of `triples` [T, 3], given the entity and relation vectors."""
    scores = score_all_tails(entities[triples[:, 0]], relations[triples[:, 1]], entities)
    ranks = [
        compute_filtered_rank(row, tail, true_answers[head, relation] if filtered else [tail])
        for row, (head, relation, tail) in zip(scores, triples.tolist(), strict=True)
    ]
    return torch.tensor([float(rank) for rank in ranks])


def train_distmult(penalty):
    """Train DistMult with an N3 `penalty`. Return its vectors and its validation MRR by epoch."""
    torch.manual_seed(0)
    entities = (0.1 * torch.randn(len(data.entities), 64)).requires_grad_()
    relations = (0.1 * torch.randn(2 * len(data.relations), 64)).requires_grad_()
    optimizer = torch.optim.Adam([entities, relations], lr=0.02)
    history = []
    for _ in range(select_workload(40)):
        for batch in train[torch.randperm(len(train))].split(256):
            h, r, t = entities[batch[:, 0]], relations[batch[:, 1]], entities[batch[:, 2]]
            cubed_norm = sum(vectors.abs().pow(3).sum(1).mean() for vectors in (h, r, t))
            scores = score_all_tails(h, r, entities)
            loss = compute_one_to_n_loss(scores, batch[:, 2]) + penalty * cubed_norm
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        history.append(compute_ranks(valid, entities, relations).reciprocal().mean().item())
    return entities.detach(), relations.detach(), history


models = {penalty: train_distmult(penalty) for penalty in (0.0, 0.05)}
lines = {
    f"penalty {penalty}": (range(1, len(history) + 1), history)
    for penalty, (_, _, history) in models.items()
}
plots.plot_curves(lines, "epoch", "validation MRR")

# %% [markdown]
# We choose the penalty on the validation triples, and only then look at the test triples.

# %%
best_penalty = max(models, key=lambda penalty: models[penalty][2][-1])
entities, relations, _ = models[best_penalty]
for filtered in (False, True):
    ranks = compute_ranks(test, entities, relations, filtered)
    tail_mrr, head_mrr = ranks.reciprocal().view(2, -1).mean(1)
    print(
        f"{'filtered' if filtered else 'raw':9} MRR {(tail_mrr + head_mrr) / 2:.3f} "
        f"(tails {tail_mrr:.3f}, heads {head_mrr:.3f})   Hits@10 {(ranks <= 10).float().mean():.3f}"
    )

# %% [markdown]
# **Question.** Filtering changes the MRR of head queries far more than that of tail queries. Why?

# %% [markdown]
# **Answer.** A city has one country, so a tail query has little to filter. A country has many
# cities, and the model rightly puts those that it was trained on above the held-out one.

# %% [markdown]
# ## What the vectors hold
#
# t-SNE draws the 64 coordinates in two, and keeps close vectors close.

# %%
projected = TSNE(max_iter=select_workload(750, 251), random_state=0).fit_transform(entities.numpy())
plots.plot_by_country(data, {"Learned vectors of the cities": projected}, axis_labels=("", ""))

# %% [markdown]
# Cities gather by country. But the model knows only what the edges say: if a city's one training
# edge leads to a region with no other city, it can but guess the country. Its coordinates would
# settle that, and the next notebook brings them in.
#
# **In gnnlit,** this model is `gnnlit train world --encoder lookup --fusion none --no-evidence`. It
# computes the loss in tiles, so that the [B, N] matrix never exists as a whole.
