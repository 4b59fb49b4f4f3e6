# %% [markdown]
# # 7. A signal of your own
#
# A decoder squeezes all that is known of an entity into one vector. That blurs what is known of one
# **pair**, such as "four of the five cities nearest to this one are in that country". So gnnlit has
# a second stage, which the earlier notebooks switched off:
#
# query → the decoder's **shortlist** → **signals** about each candidate → the **ranker** → answers
#
# A signal is any number that can be measured about a query and a candidate. You need not say what
# it is worth: the ranker learns that from held-out facts. Here you write one, in NumPy.

# %%
import numpy as np
import pandas as pd
from course import check, load_europe, plots, select_workload, train
from scipy.spatial.distance import cdist

from gnnlit.evidence import Reason, Signal

data = load_europe()

# %% [markdown]
# ## Task 1: who is near?
#
# Our signal lets a city's neighbours on the map vote. `cdist(points, points)` gives the distance of
# each point from each other one.


# %%
def find_nearest_neighbours(points, k):
    """Return [N, k]: the rows of the k nearest others of each of `points` [N, 2], in order."""
    # BEGIN SOLUTION
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    return distances.argsort(axis=1)[:, :k]
    # END SOLUTION


check(find_nearest_neighbours)

# %% [markdown]
# ## Task 2: count the votes
#
# A signal is asked about P triples at once. For each (h, r, t), give the fraction of h's neighbours
# n for which (n, r, t) is a fact.
#
# Facts come from an object `known`. `known.holds(heads, relations, tails)` says which triples are
# facts, and broadcasts its arrays as NumPy does. An entity that is not on the map has the
# neighbours -1, of which nothing holds. P will be in the tens of thousands, so use no loop over it.


# %%
def compute_votes(known, neighbours, heads, relations, tails):
    """Return the fraction [P] of each head's `neighbours` [N, k] that have the same tail."""
    # BEGIN SOLUTION
    has_triple = known.holds(neighbours[heads], relations[:, None], tails[:, None])
    return has_triple.mean(axis=1)
    # END SOLUTION


check(compute_votes)

# %% [markdown]
# ## Task 3: ask at both ends
#
# As in notebook 2, "which cities are in Spain?" is a query with the head Spain and a reciprocal
# relation. There the *candidate* is the city. So the signal has a second column: the votes for the
# same triple, read backwards. `known.reciprocal(relations)` turns relations round.


# %%
def compute_bidirectional_votes(known, neighbours, heads, relations, tails):
    """Return [P, 2]: the votes of the head's neighbours, and those of the tail's."""
    # BEGIN SOLUTION
    head_votes = compute_votes(known, neighbours, heads, relations, tails)
    tail_votes = compute_votes(known, neighbours, tails, known.reciprocal(relations), heads)
    return np.column_stack([head_votes, tail_votes])
    # END SOLUTION


check(compute_bidirectional_votes)

# %% [markdown]
# ## Hand it to the ranker
#
# A subclass of `Signal` with a name needs only `measure`. With `reason`, it can also say in words
# what it found, and on which facts that rests.


# %%
def find_nearest_cities(inputs):
    """Return each entity's 5 nearest cities, [N, 5], or -1 if it has no coordinates."""
    coordinates = inputs.encoded.numbers[:, :2]  # latitude and longitude
    cities = np.flatnonzero(~np.isnan(coordinates).any(axis=1))
    neighbours = np.full((len(coordinates), 5), -1)
    neighbours[cities] = cities[find_nearest_neighbours(coordinates[cities], 5)]
    return neighbours


class Votes(Signal, name="votes"):
    columns = ("near the head", "near the candidate")

    def measure(self, pairs):
        neighbours = self.known.once(find_nearest_cities)  # computed once, and then kept
        return compute_bidirectional_votes(
            self.known, neighbours, pairs.heads, pairs.relations, pairs.tails
        )

    def reason(self, head, relation, tail, say):
        neighbours = self.known.once(find_nearest_cities)[head]
        voters = neighbours[self.known.holds(neighbours, relation, tail)]
        triples = [(city, relation, tail) for city in voters]
        text = f"{len(triples)} of the 5 nearest cities {say.having(relation, tail)}."
        return Reason(text, triples)


# %% [markdown]
# We start from LiteralE, as in notebook 3, and two of gnnlit's signals. `paths` follows short
# rules, such as "if a borders b, then b borders a". `room` counts the answers that both ends have
# already. Then we add yours, and the control of notebook 5.

# %%
shared_settings = {"encoder": "lookup", "fusion": "gate", "evidence": True}
built_in = ["paths", "room"]
with_votes = [*built_in, "votes"]
runs = {
    "paths and room": train(data, signals=built_in, **shared_settings),
    "and your votes": train(data, signals=with_votes, **shared_settings),
    "and votes on a shuffled map": train(
        data, signals=with_votes, shuffle_literals=True, **shared_settings
    ),
}
run = runs["and your votes"]
mrr = {"counting alone": run.metrics["baseline_test"], "the decoder": run.metrics["decoder_test"]}
mrr |= {name: variant.metrics["test"] for name, variant in runs.items()}
plots.plot_bars({name: metrics["mrr"] for name, metrics in mrr.items()}, "test MRR")

# %% [markdown]
# **Question.** On the shuffled map your signal is noise. Why does that do so little harm?

# %% [markdown]
# **Answer.** The ranker weighs a signal by how well it picks out held-out answers. Noise picks out
# none, so it gets next to no weight. A poor idea for a signal costs little more than its time.

# %% [markdown]
# ## See the ranker use it
#
# Here is the test fact that gained most. `explain` gives each signal's **weight**: how far it lifts
# this candidate above the others on the shortlist.

# %%
ranks = run.ranks("test")
ranks["before"] = runs["paths and room"].ranks("test")["tail_rank"]
best_row = ranks.loc[(1 / ranks["tail_rank"] - 1 / ranks["before"]).idxmax()]
triple = dict(best_row[["head", "relation", "tail"]])
print(
    *triple.values(),
    f"rose from rank {best_row['before']:.0f} to {best_row['tail_rank']:.0f}.\n",
)
for reason in run.explain(**triple).itertuples():
    print(f"{reason.weight:+5.1f}  {reason.signal:8} {reason.text}")

# %% [markdown]
# The ranker has weights for each relation. This is your signal's mean weight on some test facts:

# %%
weights = {}
for relation, triples in ranks.groupby("relation"):
    sample = triples[["head", "relation", "tail"]].head(select_workload(15, 1)).to_dict("records")
    reasons = pd.concat([run.explain(**triple) for triple in sample])
    weights[relation] = reasons.query("signal == 'votes'")["weight"].sum() / len(sample)
plots.plot_bars(weights, "mean weight of your signal")

# %% [markdown]
# **Question.** For which relation does your signal count for nothing, and why?

# %% [markdown]
# **Answer.** For `borders`. Only cities are on the map, so every candidate gets the same 0 votes,
# and the signal tells none from another.

# %% [markdown]
# **Question.** The ranker practises on training facts that gnnlit hides from `known`. What would it
# learn from a signal that looked triples up in `data.train` instead?

# %% [markdown]
# **Answer.** That this signal is never wrong, since it finds every hidden fact. But it finds no
# fact that is really missing, so the ranker would lean on something that is useless when it counts.
# A signal must read its facts from `known` alone.

# %% [markdown]
# **Go on.** Let nearer cities count more, or add a column for the distance to the nearest city that
# has the answer. Choose among your ideas by `run.metrics["valid"]`, and not by the test MRR.
#
# **In gnnlit,** all signals are on by default, and `nearest` is much like yours. Put your class in
# a file, and `gnnlit train world --plugin FILE` adds it to them.
