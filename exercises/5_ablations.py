# %% [markdown]
# # 5. Ablations and the shuffled-literals control
#
# A model with literals beats one without. Did the **values** do that? It also has more weights, and
# it can see *which* entities have an attribute: here, only cities have a latitude. And a second run
# might have come out the other way.
#
# An **ablation** takes one part out of a model. A **control** keeps the model, and takes the
# information out of its input. Here you build a control, and put an error bar on a difference.

# %%
from dataclasses import replace

import torch
from course import ablate, check, load_europe, plots, select_workload, train

data = load_europe()
numbers = torch.tensor(data.literals.numbers)  # [entities, attributes], NaN where missing

# %% [markdown]
# ## Task 1: shuffle the values
#
# Permute each attribute's values among the entities that **have** that attribute. All else stays:
# the size of the model, the distribution of each attribute, and who has it. Only the tie between an
# entity and its value is cut.


# %%
def shuffle_columns(numbers):
    """Return a copy of `numbers` [N, A] with each column permuted. The NaNs do not move."""
    # BEGIN SOLUTION
    result = numbers.clone()
    for column in result.T:
        is_present = ~column.isnan()
        values = column[is_present]
        column[is_present] = values[torch.randperm(len(values))]
    return result
    # END SOLUTION


check(shuffle_columns)

# %%
torch.manual_seed(0)
shuffled_numbers = shuffle_columns(numbers)
columns = [data.literals.attributes.index(name) for name in ("longitude", "latitude")]
plots.plot_by_country(data, {"Real": numbers[:, columns], "Shuffled": shuffled_numbers[:, columns]})

# %% [markdown]
# **Question.** Why not simply set every literal to 0, or permute whole columns with their NaNs?

# %% [markdown]
# **Answer.** Either would also erase who has which attribute. If the score then fell, we could not
# tell whether the model had used the values or only their presence.

# %% [markdown]
# We train four models. The last differs from the first only in its seed, so it shows how large a
# difference can arise from nothing.

# %%
control = replace(data, literals=replace(data.literals, numbers=shuffled_numbers.numpy()))
runs = {
    "no literals": train(data, fusion="none"),
    "real values": train(data),
    "shuffled values": train(control),
    "no literals, another seed": train(data, fusion="none", seed=1),
}
plots.plot_learning_curves(runs)

# %% [markdown]
# ## Task 2: a difference with its margin
#
# All models answer the same test queries, and some queries are hard for all of them. So we compare
# **in pairs**, query by query. With $d_i = 1/\mathrm{rank}_i - 1/\mathrm{baseline}_i$ over $n$
# queries, the gain in MRR is the mean of $d$. Its **margin** is two standard errors, which is about
# a 95% interval:
#
# $$\mathrm{margin} = 2 \, \frac{\mathrm{std}(d)}{\sqrt{n}}$$


# %%
def compute_paired_gain(ranks, baseline):
    """Return the MRR gain of `ranks` [n] over the ranks `baseline` [n], and its margin."""
    # BEGIN SOLUTION
    differences = 1 / ranks - 1 / baseline
    return differences.mean(), 2 * differences.std() / len(differences) ** 0.5
    # END SOLUTION


check(compute_paired_gain)

# %% [markdown]
# The formula takes the queries to be independent. A triple's head and tail query are not, so we use
# the tail queries alone.

# %%
ranks = {
    name: torch.tensor(run.ranks("test")["tail_rank"].to_numpy(float)) for name, run in runs.items()
}
baseline = ranks.pop("no literals")
gains = {name: compute_paired_gain(model_ranks, baseline) for name, model_ranks in ranks.items()}
plots.plot_intervals(gains, "gain in MRR of tail queries, over no literals")

# %% [markdown]
# **Question.** What would you conclude if real and shuffled values had both gained 0.05 ± 0.02? And
# if real values had gained 0.01 ± 0.02?

# %% [markdown]
# **Answer.** In the first case something helps, but not the values: perhaps their presence, or the
# added weights. In the second, this experiment cannot tell. That is no proof of no effect, since a
# gain of 0.03 fits the interval as well.

# %% [markdown]
# ## The whole study
#
# Your margin covers the choice of test triples, but not the luck of training. `gnnlit.ablate`
# trains each variant with several seeds and counts both. It also splits the results by relation and
# by degree.
#
# | Variant | Model |
# |---|---|
# | `lookup` | Plain embeddings (notebook 2) |
# | `gate` | LiteralE (notebook 3) |
# | `full` | The gate, messages and literal edges (notebook 4) |
# | `shuffled` | The full model on shuffled values |

# %%
study = ablate(data, variants=["lookup", "gate", "full", "shuffled"], seeds=select_workload(3, 1))
print(study.verdict)
plots.show_image(study.plot)

# %% [markdown]
# **Question.** For which entities do literals help most? Why should you be slower to trust the best
# of many groups than the overall result?

# %% [markdown]
# **Answer.** For those of low degree, about which the edges say least. A group has fewer triples,
# and among many groups one will look good by chance, which is why `ablate` widens their margins.

# %% [markdown]
# **In gnnlit,** the control is `--shuffle-literals`, and the study is
# `gnnlit ablate world --no-evidence`. Without that flag, each variant has the second stage too.
