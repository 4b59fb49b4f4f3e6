# %% [markdown]
# # 3. The LiteralE gate
#
# DistMult learns a vector $e$ for each entity from its edges alone. LiteralE (Kristiadi et al.
# 2019) replaces $e$ by $g(e, l)$, where $l$ holds the entity's literals, and leaves the score as it
# is. $g$ is a **gate**, as in a GRU:
#
# $$z = \sigma([e, l] \, W_z + b_z) \qquad h = \tanh([e, l] \, W_h + b_h) \qquad
#   g(e, l) = z \odot h + (1 - z) \odot e$$
#
# $h$ is a proposal for a new vector. $z$ decides, for each coordinate, how much of it to take.
#
# Here you write the gate, plug it into gnnlit, and find out what it is good for.

# %%
import math

import pandas as pd
import torch
from course import check, load_europe, plots, train
from torch import nn

from gnnlit.nn import Fusion

data = load_europe()

# %% [markdown]
# ## Task 1: one branch
#
# Both branches start with a linear map of $[e, l]$, the two vectors joined end to end.


# %%
def apply_affine(e, literals, weight, bias):
    """Map `e` [N, H] and `literals` [N, L] to [N, H], by `weight` [H + L, H] and `bias` [H]."""
    # BEGIN SOLUTION
    return torch.cat([e, literals], dim=1) @ weight + bias
    # END SOLUTION


check(apply_affine)

# %% [markdown]
# ## Task 2: the gate


# %%
def apply_gate(e, literals, w_z, b_z, w_h, b_h):
    """Return g(e, l) of every entity, [N, H]."""
    # BEGIN SOLUTION
    z = torch.sigmoid(apply_affine(e, literals, w_z, b_z))
    h = torch.tanh(apply_affine(e, literals, w_h, b_h))
    return z * h + (1 - z) * e
    # END SOLUTION


check(apply_gate)

# %% [markdown]
# Here is a gate with one coordinate and one literal, in which the embedding is 0.5 and the proposal
# is tanh(l). The bias $b_z$ moves it from ignoring the literal to ignoring the embedding.

# %%
literal = torch.linspace(-3, 3, 100)[:, None]
e = torch.full_like(literal, 0.5)
w_z = torch.zeros(2, 1)
w_h = torch.tensor([[0.0], [1.0]])
lines = {
    f"b_z = {b_z}": (literal, apply_gate(e, literal, w_z, torch.tensor([b_z]), w_h, torch.zeros(1)))
    for b_z in (-4.0, 0.0, 4.0)
}
plots.plot_curves(lines, "the literal l", "g(0.5, l)")

# %% [markdown]
# ## Task 3: start almost closed
#
# An untrained proposal is noise. It is a good habit to start a new part of a network so that it
# changes almost nothing, and to let training open it. With small weights, $z \approx \sigma(b_z)$.


# %%
def compute_logit(gate_value):
    """Return the bias b for which sigmoid(b) is `gate_value`."""
    # BEGIN SOLUTION
    return math.log(gate_value / (1 - gate_value))
    # END SOLUTION


check(compute_logit)

# %% [markdown]
# ## Train it
#
# gnnlit calls whatever merges literals into a vector a **fusion**. A subclass with a name becomes a
# setting, and `train` then does what you did in notebook 2. The encoder `lookup` applies the fusion
# and nothing else.
#
# gnnlit usually sorts the decoder's best answers again, in a second stage that would hide what your
# gate does. So the course's `train` sets `evidence=False`, until notebook 7.


# %%
class MyGate(Fusion, name="my-gate"):
    def __init__(self, sizes, settings):
        super().__init__(sizes, settings)
        shape = settings.dim + sizes.literals, settings.dim
        self.w_z = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))
        self.w_h = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))
        self.b_z = nn.Parameter(torch.full([settings.dim], float(compute_logit(0.1))))
        self.b_h = nn.Parameter(torch.zeros(settings.dim))

    def forward(self, graph, features):
        return apply_gate(features, graph.ndata["literals"], self.w_z, self.b_z, self.w_h, self.b_h)


literale_settings = {"encoder": "lookup", "network_learning_rate": 0.01}
runs = {
    "no literals": train(data, fusion="none", **literale_settings),
    "gate": train(data, fusion="my-gate", **literale_settings),
}
plots.plot_learning_curves(runs)

# %% [markdown]
# (The curves lie well below the test metrics. While it trains, gnnlit filters without the test
# triples, so that they cannot sway the choice of epoch. True test answers then count as wrong.)
#
# The two end up close together, although notebook 1 showed that coordinates all but decide a city's
# country. Your code is not at fault.
#
# **Question.** Think of the training loss alone. Why does the model have little reason to use $l$?

# %% [markdown]
# **Answer.** Each city has 64 free numbers and at most three training facts. Its own embedding can
# fit those facts exactly, so little loss is left for the literals to remove.

# %% [markdown]
# ## Give it a reason
#
# While training, we now hide each city's embedding half of the time. The model must then answer
# from the literals. We test this on the hardest case: cities with **no** embedding, which the model
# knows only by their coordinates and population.


# %%
class EmbeddingDropoutGate(MyGate, name="dropout-gate"):
    def forward(self, graph, features):
        if self.training:
            has_literals = graph.ndata["literals"].any(dim=1, keepdim=True)
            features = features.masked_fill(has_literals & (torch.rand(len(features), 1) < 0.5), 0)
        return super().forward(graph, features)


runs["gate, embeddings hidden"] = train(data, fusion="dropout-gate", **literale_settings)

# Each city whose country is a test fact gets a twin with the same literals and no edges.
cities, _, countries = data.test[data.test[:, 1] == data.relations.index("country")].T
twins = pd.DataFrame(data.literals.numbers[cities], columns=data.literals.attributes)
twins.insert(0, "id", [f"twin of {data.entities[city]}" for city in cities])
queries = pd.DataFrame({"head": twins["id"], "relation": "country", "tail": "?"})

results = {}
for name in ("gate", "gate, embeddings hidden"):
    answers = runs[name].with_entities(literals=twins).predict_many(queries, top=1)["answer"]
    is_correct = answers.to_numpy() == [data.entities[country] for country in countries]
    results[f"{name}: {is_correct.mean():.0%} right"] = is_correct
plots.plot_prediction_map(data, cities, results)

# %% [markdown]
# **Question.** Where on the map does the better model still go wrong, and why there?

# %% [markdown]
# **Answer.** Mostly near borders and in small countries. Each coordinate reaches the gate as a
# few bins, and one layer adds their effects, which draws borders only coarsely. A small country
# also has few training cities to learn from.

# %% [markdown]
# So the gate can carry values, but it learns to only when it must. The next notebook brings in
# literals in another way: as edges between entities whose values are close.
#
# **In gnnlit,** LiteralE is `gnnlit train world --encoder lookup --fusion gate --no-evidence`.
