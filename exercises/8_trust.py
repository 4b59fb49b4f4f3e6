# %% [markdown]
# # 8. Probabilities, reasons and audits
#
# A rank says which answer is best. Someone who must act on it asks more. How likely is it to be
# true? Why? And are the facts that we started from right?
#
# On real data nobody knows which facts are missing or wrong. So we damage a graph ourselves, and
# keep the truth to judge by. First we lose its test triples, a tenth of the facts.

# %%
from dataclasses import replace

import numpy as np
import pandas as pd
from course import check, load_europe, plots, to_identifier_frame, train

data = load_europe()

# %%
missing_triples = data.test
recorded = replace(data, test=data.test[:0])
run = train(recorded, evidence=True, completeness=0.9)

# %% [markdown]
# We ask for a further country, region and time zone of every city. Each answer has two estimates:
#
# - `share` is its softmax probability: that it is true, **if** the query has one more answer.
# - `probability` is the probability that the fact is true.

# %%
cities = np.array(data.entities)[~np.isnan(data.literals.numbers[:, 0])]
queries = pd.DataFrame(
    [(city, relation, "?") for city in cities for relation in ("country", "region", "timezone")],
    columns=["head", "relation", "tail"],
)
links = run.predict_many(queries, top=2).assign(tail=lambda table: table["answer"])
truth = set(to_identifier_frame(data, missing_triples).itertuples(index=False))
links["true"] = [link in truth for link in links[queries.columns].itertuples(index=False)]
print(links[["probability", "share", "true"]].sum().round().rename("summed over all answers"))

# %% [markdown]
# ## Task 1: is 70% right 70% of the time?
#
# If so, an estimate is **calibrated**. To find out, sort the answers into bins of equal width by
# their estimate. In each bin, set the mean estimate beside the fraction of the answers that are
# true. An estimate of exactly 1 belongs to the last bin.


# %%
def compute_reliability_curve(estimates, is_true, bin_count):
    """Return the means of `estimates` [P] and `is_true` [P] in each non-empty bin, [bins, 2]."""
    # BEGIN SOLUTION
    bin_indices = np.minimum((estimates * bin_count).astype(int), bin_count - 1)
    masks = [bin_indices == index for index in np.unique(bin_indices)]
    return np.array([[estimates[mask].mean(), is_true[mask].mean()] for mask in masks])
    # END SOLUTION


check(compute_reliability_curve)

# %%
lines = {
    column: compute_reliability_curve(links[column].to_numpy(), links["true"].to_numpy(), 4).T
    for column in ("probability", "share")
}
plots.plot_curves(
    lines | {"calibrated": ([0, 1], [0, 1])}, "the model's estimate", "fraction that is true"
)

# %% [markdown]
# **Question.** `share` is far too sure here, although it puts each query's answers in a good order.
# Why? And why should you trust the middle of the `probability` curve less than its ends?

# %% [markdown]
# **Answer.** Shares add up to 1 in every query, but most of these queries lack no answer: a city
# that has a country has no second one. And nearly all probabilities are close to 0 or to 1, so the
# middle bins hold only a few answers each.

# %% [markdown]
# ## Task 2: the one assumption
#
# Say that 45% of the cities have a recorded airport, and Vigo has none. Does it lack an airport, or
# only the record? No data can tell, unless we say what fraction of the true facts get recorded.
# That is the `completeness` that we gave to `train`.
#
# Use Bayes' rule. From the fraction that has a record, find the fraction that truly has the fact.
# Then ask: of those without a record, how many have the fact?


# %%
def compute_posterior_if_unrecorded(recorded_fraction, completeness):
    """Return P(true | not recorded), if the record exists for `recorded_fraction` of the peers."""
    # BEGIN SOLUTION
    true_fraction = recorded_fraction / completeness
    return (true_fraction - recorded_fraction) / (1 - recorded_fraction)
    # END SOLUTION


check(compute_posterior_if_unrecorded)

# %%
lines = {}
for completeness in (0.5, 0.7, 0.9):
    fractions = np.linspace(0, completeness, 50)
    lines[f"completeness {completeness}"] = (
        fractions,
        [compute_posterior_if_unrecorded(x, completeness) for x in fractions],
    )
plots.plot_curves(lines, "fraction of the peers that have a record", "probability, if not recorded")

# %% [markdown]
# Here we knew the completeness, since we did the damage. On your own data it is a guess, and every
# probability rests on it.
#
# ## Task 3: put a reason to the test
#
# `explain` says why a fact is likely. Each reason has a weight, and cites the facts that it rests
# on. We take the surest of the new `region` links.

# %%
link = links.query("relation == 'region'").nlargest(1, "probability")[queries.columns]
reasons = run.explain(**link.iloc[0])
print(*link.iloc[0], f"has the probability {reasons.attrs['probability']:.3f}.\n")
for reason in reasons.head(5).itertuples():
    print(f"{reason.weight:+5.1f}  {reason.signal:10} {reason.text}")

# %% [markdown]
# A reason can sound good and have nothing to do with what the model did. It is **faithful** if the
# model changes its mind once the cited facts are gone.


# %%
def remove_triples(triples, cited):
    """Return the list `triples` without those in `cited`. Each is [head, relation, tail]."""
    # BEGIN SOLUTION
    return [triple for triple in triples if triple not in cited]
    # END SOLUTION


check(remove_triples)

# %% [markdown]
# `run.on(graph)` applies the trained ranker to other facts. As a control, we also take away as many
# facts at random.

# %%
rng = np.random.default_rng(0)
triples = to_identifier_frame(data, data.train).to_numpy().tolist()
cited = reasons.query("weight > 0")["facts"].sum()
cited_count = len(triples) - len(remove_triples(triples, cited))
removals = {
    "all facts": [],
    f"less the {cited_count} cited": cited,
    f"less {cited_count} at random": rng.permutation(triples)[:cited_count].tolist(),
}
ids = dict(zip(map(tuple, triples), data.train, strict=True))
probabilities = {}
for name, removed_triples in removals.items():
    remaining = np.array(
        [ids[tuple(triple)] for triple in remove_triples(triples, removed_triples)]
    )
    probabilities[name] = (
        run.on(replace(recorded, train=remaining)).score(link)["probability"].item()
    )
plots.plot_bars(probabilities, "probability of the link")

# %% [markdown]
# **Question.** Without the cited facts the probability falls, but not to 0. Are the reasons wrong?

# %% [markdown]
# **Answer.** No: those facts matter more than random ones. But a reason cites only a few facts, and
# others say the same. One link is also an anecdote, and a study would try hundreds.

# %% [markdown]
# ## Task 4: find the wrong facts
#
# Now the other damage: 60 training facts get the tail of another fact of the same relation. Such
# errors are hard to see, as a country is still a country.

# %%
corrupted = data.train.copy()
true_triples = np.concatenate([data.train, data.valid, data.test])
rows = rng.choice(len(corrupted), 60, replace=False)
for row in rows:
    head, relation, _ = corrupted[row]
    heads, _, tails = true_triples[true_triples[:, 1] == relation].T
    corrupted[row, 2] = rng.choice(tails[~np.isin(tails, tails[heads == head])])
planted = set(to_identifier_frame(data, corrupted[rows]).itertuples(index=False))

corrupted_run = train(replace(data, train=corrupted), evidence=True)
audit = corrupted_run.audit(top=len(true_triples))
audit["planted"] = [triple in planted for triple in audit[queries.columns].itertuples(index=False)]
print(audit[["head", "relation", "tail", "probability", "instead", "planted"]].head(8).to_string())
print(f"\nThe audit expects {audit.attrs['expected']:.0f} of {len(audit):,} facts to be wrong.")

# %% [markdown]
# An **audit** judges each stored fact with that fact hidden, and lists the least likely first. A
# person then checks them from the top, until time runs out. So we measure the **precision at k**:
# the fraction of the k most suspect facts that are wrong.


# %%
def compute_precision_at_k(probabilities, is_wrong):
    """Return the precision at k = 1 … T, from the triples' `probabilities` [T] of being true."""
    # BEGIN SOLUTION
    error_counts = is_wrong[probabilities.argsort()].cumsum()
    return error_counts / np.arange(1, len(error_counts) + 1)
    # END SOLUTION


check(compute_precision_at_k)

# %% [markdown]
# The obvious baseline is to `score` each stored fact with the model that was trained on them.
# Checking facts at random would have a precision of 60 in 2,356, or 0.03.

# %%
scored = corrupted_run.score(audit[queries.columns])
rankings = {"the audit": audit["probability"], "the model's own probability": scored["probability"]}
lines = {
    name: (
        range(1, 151),
        compute_precision_at_k(estimates.to_numpy(), audit["planted"].to_numpy())[:150],
    )
    for name, estimates in rankings.items()
}
plots.plot_curves(lines, "k, the facts checked", "precision at k")

# %% [markdown]
# **Question.** Why must a fact be hidden while it is judged? And why may the audit do worse on real
# errors than on ours?

# %% [markdown]
# **Answer.** A stored fact is its own best evidence: a model that sees it, or was trained on it,
# finds it likely. Our errors are random, like those that the audit makes up to learn from. Real
# ones may be near misses, or come in groups that support each other.

# %% [markdown]
# **In gnnlit,** these are `gnnlit predict`, `gnnlit explain` and `gnnlit audit`, and the assumption
# is `gnnlit train --completeness`.
