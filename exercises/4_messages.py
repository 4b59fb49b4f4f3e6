# %% [markdown]
# # 4. Message passing, up to R-GCN
#
# So far an entity's vector has been its own affair. In a **graph neural network**, each node also
# gathers messages from its neighbours. A layer has two parts:
#
# 1. a **message** function, which makes a vector on each edge;
# 2. a **reduce** function, which joins the messages that arrive at a node.
#
# DGL runs both with `graph.update_all(message, reduce)`. This sums a feature over the neighbours:
#
# ```python
# with graph.local_scope():  # what we store in the graph is gone after this block
#     graph.ndata["x"] = x
#     graph.update_all(fn.copy_u("x", "message"), fn.sum("message", "out"))
#     out = graph.ndata["out"]
# ```
#
# In DGL's names, `u` is an edge's source, `v` its destination and `e` the edge itself.

# %%
import torch
from course import check, load_europe, plots, train
from torch import nn

from gnnlit import dgl
from gnnlit.nn import Encoder

fn = dgl.function
data = load_europe()
graph = data.dgl  # as you built it in notebook 1
edge_type_count = 2 * len(data.relations)

# %% [markdown]
# ## Task 1: the mean of the neighbours


# %%
def average_neighbours(graph, x):
    """Average `x` [N, H] over the sources of each node's incoming edges; 0 if it has none."""
    # BEGIN SOLUTION
    with graph.local_scope():
        graph.ndata["x"] = x
        graph.update_all(fn.copy_u("x", "message"), fn.mean("message", "out"))
        return graph.ndata["out"]
    # END SOLUTION


check(average_neighbours)

# %% [markdown]
# In this graph only cities have coordinates. One round of messages, with nothing learned, gives
# each country a position too. (We divide by the fraction of its neighbours that have them.)

# %%
columns = [data.literals.attributes.index(name) for name in ("longitude", "latitude")]
coordinates = graph.ndata["numbers"][:, columns].float()
is_present = (~coordinates.isnan()).float()
centroids = average_neighbours(graph, coordinates.nan_to_num())
centroids /= average_neighbours(graph, is_present)
countries = ["Spain", "France", "Germany", "Italy", "Poland", "Romania", "Sweden", "Greece"]
markers = {name: centroids[data.entities.index(name)].tolist() for name in countries}
plots.plot_by_country(data, {"The mean position of each country's cities": coordinates}, markers)

# %% [markdown]
# **Question.** Germany's neighbours in the graph are some 80 cities, and the countries that it
# borders. What does a plain mean do to the messages of the latter?

# %% [markdown]
# **Answer.** It drowns them, and it mixes them with the cities' so that no later layer can tell
# "borders" from "contains".

# %% [markdown]
# R-GCN (Schlichtkrull et al. 2018) mends both faults. It averages within each relation $r$, and
# gives each relation a matrix of its own. With $N_r(v)$ for the sources of $v$'s edges of type $r$:
#
# $$\mathrm{out}_v = \sum_r \sum_{u \in N_r(v)} \frac{1}{|N_r(v)|} \, x_u W_r$$
#
# ## Task 2: the norm
#
# Give each edge its factor $1 / |N_r(v)|$. One way: combine an edge's destination and type into one
# integer, and count those with `torch.bincount` or `torch.unique`.


# %%
def compute_edge_norm(graph):
    """Return [E]: 1 / the number of edges with each edge's destination and `edata["relation"]`."""
    # BEGIN SOLUTION
    _, destinations = graph.edges()
    groups = graph.edata["relation"] * graph.num_nodes() + destinations
    return 1 / torch.bincount(groups)[groups]
    # END SOLUTION


check(compute_edge_norm)

# %% [markdown]
# ## Task 3: the R-GCN layer
#
# No built-in message function picks a matrix by the edge's type. So compute the messages yourself,
# put them in `edata`, and send them with `fn.copy_e`. `graph.edges()` gives the sources and the
# destinations.
#
# `weights[types]` would copy a matrix for every edge, which makes training slow. With few
# relations it is cheaper to transform each node by each matrix, as `x @ weights` [R, N, H] does,
# and then to pick a row for each edge.


# %%
def apply_rgcn(graph, x, weights, norm):
    """Apply an R-GCN layer to `x` [N, H], with `weights` [R, H, H] and the edges' `norm` [E]."""
    # BEGIN SOLUTION
    sources, _ = graph.edges()
    messages = (x @ weights)[graph.edata["relation"], sources]
    with graph.local_scope():
        graph.edata["message"] = messages * norm[:, None]
        graph.update_all(fn.copy_e("message", "sent"), fn.sum("sent", "out"))
        return graph.ndata["out"]
    # END SOLUTION


check(apply_rgcn)

# %% [markdown]
# DGL ships this layer as `RelGraphConv`. On the real graph, yours should agree with it.

# %%
torch.manual_seed(0)
dgl_layer = dgl.nn.RelGraphConv(8, 8, edge_type_count, self_loop=False, bias=False)
x = torch.randn(graph.num_nodes(), 8)
norm = compute_edge_norm(graph)
expected = dgl_layer(graph, x, graph.edata["relation"], norm[:, None])
torch.testing.assert_close(apply_rgcn(graph, x, dgl_layer.linear_r.W, norm), expected)
print("It agrees with DGL's.")

# %% [markdown]
# ## Task 4: share the weights
#
# FB15k-237 has 474 edge types. At width 256, a matrix for each would be 31 million weights, and a
# rare relation could not fit its own. So R-GCN mixes each $W_r$ from a few shared **bases**:
#
# $$W_r = \sum_b a_{rb} \, V_b$$


# %%
def combine_bases(coefficients, bases):
    """Return the matrices [R, H, H], from `coefficients` [R, B] and `bases` [B, H, H]."""
    # BEGIN SOLUTION
    return torch.einsum("rb,bij->rij", coefficients, bases)
    # END SOLUTION


check(combine_bases)

# %% [markdown]
# ## Train it
#
# gnnlit calls whatever yields the entities' vectors an **encoder**. Ours adds your layer's output
# to each entity's own embedding. The coefficients start at zero, so it begins as plain DistMult. As
# in notebook 3, training sometimes hides a city's own embedding, so that it must listen.
#
# We train it on two graphs. One has the triples alone. To the other, gnnlit adds **literal edges**,
# from each city's nearest neighbours by latitude and longitude, as further edge types.


# %%
class MyRGCN(Encoder, name="my-rgcn"):
    def __init__(self, sizes, settings):
        super().__init__(sizes, settings)
        self.bases = nn.Parameter(torch.randn(2, settings.dim, settings.dim) / settings.dim**0.5)
        self.coefficients = nn.Parameter(torch.zeros(sizes.edge_types, 2))

    def embeddings(self):
        return [self.coefficients]  # these learn at the embeddings' higher rate

    def forward(self, graph, features):
        weights = combine_bases(self.coefficients, self.bases)
        messages = apply_rgcn(graph, features, weights, compute_edge_norm(graph))
        if self.training:
            has_literals = graph.ndata["literals"].any(dim=1, keepdim=True)
            features = features.masked_fill(has_literals & (torch.rand(len(features), 1) < 0.5), 0)
        return features + messages


runs = {
    "no messages": train(data, encoder="lookup", fusion="none"),
    "your R-GCN": train(data, encoder="my-rgcn", neighbourhoods=0),
    "your R-GCN, literal edges": train(data, encoder="my-rgcn"),
    "gnnlit's encoder, literal edges": train(data),
}
plots.plot_learning_curves(runs)

# %% [markdown]
# **Question.** Messages along the triples add little here. Why can literal edges add more?

# %% [markdown]
# **Answer.** The embeddings were fitted to those same triples, so such messages mostly repeat what
# they hold. A literal edge is news: it links a city to others whose country and region are known.

# %% [markdown]
# **In gnnlit,** `--encoder rgcn` is this layer, with no tensor per edge. The default encoder is
# simpler: each $W_r$ is diagonal, and the literal edges have a layer of their own.
#
# Are the gaps between these curves real, or luck? That is the next notebook's question.
