# %% [markdown]
# # 1. A knowledge graph in DGL
#
# A knowledge graph is a set of facts. Each is a **triple** (head, relation, tail), such as
# (Porto, country, Portugal). Entities also have **literals**: plain values, such as a population.
# The task of this course is **link prediction**: given some of the triples, find the missing ones.
#
# Here you turn triples into a graph that a neural network can read, and literals into its node
# features.
#
# **How to work.** Run the cells in order. In each task, replace the `raise` line with your code.
# `check` tries it on a small case, and says what is wrong.

# %%
import torch
from course import check, plots

import gnnlit
from gnnlit import dgl

world = gnnlit.load_graph("world")  # large cities and all countries, from GeoNames (CC BY 4.0)
print(world)
print(world.relations)

# %% [markdown]
# Names are stored once. A triple is three ids, which are positions in `world.entities` and
# `world.relations`. The triples are split: a model learns from `train`, we choose its settings on
# `valid`, and we judge it on `test`.

# %%
train = torch.tensor(world.train)
named_triples = [
    (world.entities[h], world.relations[r], world.entities[t]) for h, r, t in world.train
]
print(train[0], "means", named_triples[0])

heads = {"Porto (PT)", "Lisbon (PT)", "Vigo (ES)", "Portugal"}
plots.plot_triples(
    {"Some training triples": [triple for triple in named_triples if triple[0] in heads]}
)

# %% [markdown]
# ## Task 1: build the graph
#
# `dgl.graph((sources, destinations), num_nodes=n)` makes a directed graph. `graph.edata` and
# `graph.ndata` are dictionaries of tensors, with a row for each edge and for each node.
#
# In notebook 4, information will flow along the edges, and only in their direction. A city should
# receive messages from its country too, so each triple becomes **two** edges:
#
# | Edge | Type |
# |---|---|
# | head → tail | r |
# | tail → head | r + `relation_count` |


# %%
def build_graph(triples, entity_count, relation_count):
    """Build a DGLGraph of `triples` [T, 3], with each edge's type in `edata["relation"]`."""
    # BEGIN SOLUTION
    heads, relations, tails = triples.T
    edges = torch.cat([heads, tails]), torch.cat([tails, heads])
    graph = dgl.graph(edges, num_nodes=entity_count)
    graph.edata["relation"] = torch.cat([relations, relations + relation_count])
    return graph
    # END SOLUTION


check(build_graph)

# %%
graph = build_graph(train, len(world.entities), len(world.relations))
degrees = graph.in_degrees()
print(graph)
print("Median degree:", degrees.median().item())
print("Hubs:", {world.entities[i]: degrees[i].item() for i in degrees.topk(4).indices})
plots.plot_histograms({"degree": degrees}, "entities", log=True)

# %% [markdown]
# Mind the logarithmic axis. A few hubs have hundreds of edges, and most entities have three or
# fewer. About those, the edges say very little.
#
# **Question.** Why did we build the graph from `train` alone?

# %% [markdown]
# **Answer.** The model reads the graph. If the test triples were edges in it, the model could see
# the facts that it is asked to predict, and the test would measure nothing.

# %% [markdown]
# ## Task 2: follow an edge
#
# `graph.out_edges(node, form="all")` gives three tensors: the sources, the destinations and the
# ids of the edges that leave a node. An edge's id is its row in `edata`.


# %%
def get_successors(graph, node, relation):
    """Return a tensor of the nodes that `node` points to by edges of the type `relation`."""
    # BEGIN SOLUTION
    _, destinations, edges = graph.out_edges(node, form="all")
    return destinations[graph.edata["relation"][edges] == relation]
    # END SOLUTION


check(get_successors)

# %%
portugal, country = world.entities.index("Portugal"), world.relations.index("country")
cities = get_successors(graph, portugal, country + len(world.relations))  # the reversed edges
print("In Portugal:", [world.names[city] for city in cities])

# %% [markdown]
# ## Task 3: literals as node features
#
# We could make a node of each value. But the nodes "160,783" and "160,784" would then be as
# unrelated as any other two. So literals become **features** of their entity's node.
#
# Raw values make poor features. Their scales differ by orders of magnitude, and some are missing:

# %%
numbers = torch.tensor(world.literals.numbers, dtype=torch.float32)  # [entities, attributes]
for attribute, column in zip(world.literals.attributes, numbers.T, strict=True):
    values = column[~column.isnan()]
    print(f"{attribute:12}{len(values):6,} values from {values.min():,.0f} to {values.max():,.0f}")

# %% [markdown]
# Replace each value by its **quantile**: the fraction of the present values that are less than
# or equal to it. That lies in (0, 1], which leaves 0 to stand for a missing value.
#
# `torch.searchsorted(..., right=True)` counts such values in a sorted tensor.


# %%
def compute_quantiles(values):
    """Return the quantile of each of `values` [N], and 0 where it is NaN."""
    # BEGIN SOLUTION
    is_missing = values.isnan()
    sorted_values = values[~is_missing].sort().values
    counts = torch.searchsorted(sorted_values, values.contiguous(), right=True)
    return (counts / len(sorted_values)).masked_fill(is_missing, 0)
    # END SOLUTION


check(compute_quantiles)

# %%
graph.ndata["literals"] = torch.stack([compute_quantiles(column) for column in numbers.T], dim=1)

population = numbers[:, world.literals.attributes.index("population")]
population = population[~population.isnan()]
scaled = (population - population.min()) / (population.max() - population.min())
samples = {
    "population, min-max scaled": scaled,
    "population, as quantiles": compute_quantiles(population),
}
plots.plot_histograms(samples, "entities")

# %% [markdown]
# The LiteralE paper scales each attribute to [0, 1] by its minimum and maximum, as on the left. The
# largest countries then press every city against 0. Quantiles use the whole range.
#
# ## Why literals should help
#
# Each point below is a city, placed by two of its literals and coloured by one of its edges.

# %%
columns = [world.literals.attributes.index(name) for name in ("longitude", "latitude")]
coordinates = {
    "Raw values": numbers[:, columns],
    "Your features": graph.ndata["literals"][:, columns],
}
plots.plot_by_country(world, coordinates)

# %% [markdown]
# If a city's `country` edge were missing, you could restore it from this picture.
#
# **Question.** What do quantiles keep of the raw values, and what do they lose? Name a relation for
# which the loss would matter.

# %% [markdown]
# **Answer.** They keep each attribute's order, and lose its distances: the oceans have closed up.
# A relation that depends on a difference, such as "lies within 100 km of", becomes harder to learn.

# %% [markdown]
# **In gnnlit,** `world.dgl` is the graph of task 1. Its features go one step beyond task 3: each
# quantile is spread over a few bins, so that a linear layer can single out a range of values.
