# %% [markdown]
# # 6. Procedural rules
#
# So far our graphs said what *is*. **Procedural knowledge** says what to *do*. An operator of a 3D
# printer knows **rules** such as "if the part warps, raise the temperature by 2.5". A rule is
# (quality, parameter, value).
#
# Nordsieck, Heider, Hummel and Hähner (2022) turn such rules into one vector for each quality, for
# other models to use:
#
# rules → a graph → a vector for each node → a sum for each quality → a score, matches@k
#
# Here you write the second, fourth and fifth step, and test the score itself with a control.

# %%
import torch
from course import check, plots, select_workload

from gnnlit import dgl, procedural

example_rules = [
    ("warping", "temperature", 2.5),
    ("warping", "fan", -1.0),
    ("gaps", "temperature", 4.0),
]

# %% [markdown]
# ## Task 1: rules as triples
#
# A rule joins three things, and an edge only two. We can drop the value, which gives the
# **unquantified** graph: (quality, implies, parameter). Or we can give the value a node of its own,
# in a **chain**:
#
# (quality, implies, node) and (node, quantifies, parameter)
#
# Name the nodes as you like, but give each rule its own, even where two values are equal. The
# **shortcut** adds the unquantified edge to the chain.


# %%
def build_chained_triples(rules, shortcut):
    """Convert a list of (quality, parameter, value) to a list of (head, relation, tail)."""
    # BEGIN SOLUTION
    triples = []
    for number, (quality, parameter, value) in enumerate(rules, 1):
        node = f"{value:+} (rule {number})"
        triples += [(quality, "implies", node), (node, "quantifies", parameter)]
        if shortcut:
            triples.append((quality, "implies", parameter))
    return triples
    # END SOLUTION


check(build_chained_triples)

# %%
plots.plot_triples(
    {
        "Chained": build_chained_triples(example_rules, False),
        "With shortcuts": build_chained_triples(example_rules, True),
    }
)

# %% [markdown]
# ## Task 2: one vector for a quality
#
# Any model of the earlier notebooks can give each node a vector $e$. A quality's vector is then a
# sum over the edges $a \to b$ of its own rules, in which far tails count more:
#
# $$s(q) = \sum_{a \to b} \lVert e(a) - e(b) \rVert_2 \; e(b)$$


# %%
def sum_tail_vectors(vectors, sources, destinations):
    """Return s(q) [H], from all nodes' `vectors` [N, H] and the node ids [E] of q's edges."""
    # BEGIN SOLUTION
    tails = vectors[destinations]
    distances = (vectors[sources] - tails).norm(dim=1, keepdim=True)
    return (distances * tails).sum(dim=0)
    # END SOLUTION


check(sum_tail_vectors)

# %% [markdown]
# We take 48 rules from the paper's generator, and train RotatE, the model that the paper found
# best. `procedural.subgraph` finds a quality's edges.

# %%
rules = procedural.generate_rules()
print(rules)
print(rules.frame().head(4))


def embed_qualities(graph, method, seed=0):
    """Embed `graph` by `method`, and return s(q) of every quality, [Q, H]."""
    vectors = torch.tensor(procedural.embed(graph, method, seed=seed, epochs=select_workload(750)))
    sums = []
    for quality in rules.qualities:
        subgraph = procedural.subgraph(graph, quality)
        ids = subgraph.ndata[dgl.NID]  # the subgraph numbers its nodes anew
        sources, destinations = subgraph.edges()
        sums.append(sum_tail_vectors(vectors, ids[sources], ids[destinations]))
    return torch.stack(sums)


points = embed_qualities(procedural.represent(rules, "unquantified"), "rotate")
incidence = torch.tensor(rules.incidence())  # [qualities, parameters], 1 where there is a rule
overlap = incidence @ incidence.T  # how many parameters two qualities share
tables = {"Shared parameters": overlap, "Distance of the vectors": torch.cdist(points, points)}
plots.plot_heatmaps(tables, rules.qualities)

# %% [markdown]
# ## Task 3: matches@k
#
# Qualities that share parameters should get close vectors. For each quality, take the k others that
# are **most similar** by their rules, and the k others that are **nearest** by vector. matches@k is
# the mean number that are in both sets, from 0 to k. A quality is never its own neighbour.
#
# Ties in similarity are common. As in the paper's code, the earlier quality wins: sort with
# `stable=True`.


# %%
def compute_matches_at_k(similarity, points, k):
    """Return matches@k, from the qualities' `similarity` [Q, Q] and their `points` [Q, H]."""
    # BEGIN SOLUTION
    is_diagonal = torch.eye(len(points), dtype=torch.bool)

    def find_k_smallest(distances):
        return distances.masked_fill(is_diagonal, torch.inf).argsort(dim=1, stable=True)[:, :k]

    similar = find_k_smallest(-similarity)
    nearest = find_k_smallest(torch.cdist(points, points))
    return (similar[:, :, None] == nearest[:, None, :]).sum() / len(points)
    # END SOLUTION


check(compute_matches_at_k)

# %%
metric = procedural.Matches(rules, k=3, similarity="overlap", tie_aware=False)
your_score = float(compute_matches_at_k(overlap, points, 3))
print(f"matches@3: yours {your_score:.3f}, gnnlit's {metric.score(points.numpy()):.3f}")
print(f"By chance: {metric.chance:.3f}")

# %% [markdown]
# ## A control
#
# Beating chance looks like success. But notebook 5 taught us to ask what else would score as well.
# So we also sum vectors that were **never trained**, and are just random numbers.
#
# The paper's code measures similarity by **agreement**, which also counts the parameters that two
# qualities both lack. We follow it here.

# %%
agreement = overlap + (1 - incidence) @ (1 - incidence).T
results = {}
for representation in ("unquantified", "chained", "chained-shortcut"):
    graph = procedural.represent(rules, representation)
    for method in ("rotate", "untrained"):
        repeats = [embed_qualities(graph, method, seed) for seed in range(select_workload(5))]
        scores = torch.tensor(
            [float(compute_matches_at_k(agreement, embeddings, 3)) for embeddings in repeats]
        )
        results[f"{representation}, {method}"] = scores.mean(), scores.std()
random_baseline = procedural.Matches(rules, k=3, similarity="agreement", tie_aware=False).chance
plots.plot_intervals(
    results, "matches@3 ± standard deviation; the line is chance", line=random_baseline
)

# %% [markdown]
# **Question.** Untrained vectors score far above chance. Why? What, then, does a high matches@k say
# about an embedding method?

# %% [markdown]
# **Answer.** Random vectors in 48 dimensions are nearly orthogonal, so their sum keeps a record of
# which parameters went into it. Qualities that share parameters share terms, trained or not. Only
# the part of a score that exceeds the untrained one is the method's doing.

# %% [markdown]
# **Question.** Does matches@k reward a representation for keeping the rules' values?

# %% [markdown]
# **Answer.** No. The similarity depends only on which parameters a quality has. To this score a
# value node is noise in the sum, so it cannot show what values are worth. That takes a task in
# which they matter.

# %% [markdown]
# **In gnnlit,** `gnnlit procedural` runs the paper's whole comparison, with the untrained score
# beside each result.
