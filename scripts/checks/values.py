"""Measure the imputation and audit of values, beside their baselines.

    .venv/bin/python -m scripts.checks.values DATA [freebase] [movielens] [world] [--out DIRECTORY]

DATA holds fb15k237, fb15k237-values and jobs/movielens; docs/literals.md describes them. The runs
are short ones with no second stage, which `fill` does not use. The exit status is 1 if a metric
misses its target.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize

import gnnlit
from gnnlit.data.catalogue import locate_dataset

SHORT_RUN_OPTIONS = {"evidence": False, "dim": 64, "epochs": 3, "resume": True, "progress": False}
TRIPLE_COLUMNS = ["head", "relation", "tail"]
VALUE_COLUMNS = ["entity", "attribute", "value"]
# Test MAE of MrAP (Bayram et al. 2021) and KGA (Wang et al. 2022), as published.
PUBLISHED_MAE = {
    "people.person.date_of_birth": (15.0, 18.9),
    "people.deceased_person.date_of_death": (16.3, 20.6),
    "film.film.initial_release_date": (6.3, 4.0),
    "organization.organization.date_founded": (58.3, 49.0),
    "location.dated_location.date_founded": (98.8, 76.0),
    "location.geocode.latitude": (1.5, 2.1),
    "location.geocode.longitude": (4.0, 7.1),
    "location.location.area": (4.4e5, 6.1e4),
    "topic_server.population_number": (2.1e7, 4.0e6),
    "people.person.height_meters": (0.086, 0.077),
    "people.person.weight_kg": (12.9, 11.6),
}
USER_ATTRIBUTES = ["age", "gender", "occupation"]
FOLD_COUNT = 5
SUSPECT_COUNT = 150


def read_tsv(path, names):
    """Read a tab-separated file that has no header, with the column `names`."""
    return pd.read_csv(path, sep="\t", names=names, keep_default_na=False)


def read_all_triples(directory):
    """Return the triples of the three splits in `directory`."""
    return pd.concat(
        read_tsv(directory / f"{split}.txt", TRIPLE_COLUMNS) for split in ("train", "valid", "test")
    )


def report_claim(claim, is_met):
    """Print whether `claim` is met, and return that."""
    print(f"{'met' if is_met else 'MISSED'}: {claim}\n", flush=True)
    return is_met


def check_freebase(data, out, arguments):
    """Impute FB15k-237's numbers, and compare the MAE with published results.

    Like those methods, the run has no names and no text. An unfilled value counts as the median.
    """
    values = data / "fb15k237-values"
    triples = {"train": read_all_triples(data / "fb15k237")}
    run = gnnlit.train(triples, literals=values / "values_train.txt", out=out, **SHORT_RUN_OPTIONS)
    medians = (
        read_tsv(values / "values_train.txt", VALUE_COLUMNS).groupby("attribute")["value"].median()
    )
    rows = read_tsv(values / f"values_{arguments.split}.txt", [*VALUE_COLUMNS[:2], "truth"])
    rows = rows.merge(run.fill(), "left", VALUE_COLUMNS[:2]).astype(
        dict.fromkeys(["value", "low", "high"], float)
    )
    median = rows["attribute"].map(medians)
    metrics = {
        "gnnlit": (rows["value"].fillna(median) - rows["truth"]).abs(),
        "median": (median - rows["truth"]).abs(),
        "filled": rows["value"].notna(),
        "inside": rows["truth"].between(rows["low"], rows["high"]),
    }
    table = pd.DataFrame(metrics).groupby(rows["attribute"]).mean().loc[list(PUBLISHED_MAE)]
    table[["MrAP", "KGA"]] = list(PUBLISHED_MAE.values())
    print(f"FB15k-237, {arguments.split} MAE\n{table.to_string(float_format='{:.3g}'.format)}")
    win_count = (table["gnnlit"] < table[["MrAP", "KGA"]].min(axis=1)).sum()
    worst_ratio, coverage = (table["gnnlit"] / table["median"]).max(), metrics["inside"].mean()
    claim = (
        f"below both on {win_count} of 11, at most {worst_ratio:.2f} of the median's, "
        f"{coverage:.1%} inside"
    )
    return report_claim(claim, win_count >= 8 and worst_ratio <= 1.1 and 0.85 <= coverage <= 0.95)


def predict_linear_baseline(likes, visible, masked, attribute):
    """Predict a user attribute from likes and the other attributes, with a tuned linear model.

    Cross-validation chooses the penalty and the scaling. Also returns the median or mode.
    """
    labelled = visible[visible["attribute"] == attribute]
    users = [*labelled["entity"], *masked["entity"]]
    interactions = (
        pd.crosstab(likes["head"], likes["tail"]).reindex(users, fill_value=0).to_numpy(float)
    )
    other_values = visible[visible["attribute"].isin(set(USER_ATTRIBUTES) - {attribute})]
    other_values = other_values.pivot(index="entity", columns="attribute", values="value").reindex(
        users
    )
    if "age" in other_values:
        years = other_values["age"].astype(float)
        other_values["age"] = ((years - years.mean()) / years.std()).fillna(0)
    other_values = pd.get_dummies(other_values).to_numpy(float)
    if attribute == "age":
        truth, grid = labelled["value"].astype(float), {"alpha": [1, 3, 10, 30, 100, 300]}
        search = GridSearchCV(Ridge(), grid, scoring="neg_mean_absolute_error", cv=3)
    else:
        truth, grid = labelled["value"], {"C": [0.03, 0.1, 0.3, 1, 3, 10]}
        search = GridSearchCV(LogisticRegression(max_iter=500, tol=1e-3), grid, cv=3)
    fits = []
    for scaled in (interactions, normalize(interactions)):
        rows = sparse.csr_matrix(np.hstack([scaled, other_values]))
        search.fit(rows[: len(labelled)], truth)
        fits.append((search.best_score_, search.predict(rows[len(labelled) :])))
    constant_prediction = truth.median() if attribute == "age" else truth.mode()[0]
    return max(fits, key=lambda fit: fit[0])[1], constant_prediction


def check_movielens(data, out, arguments):
    """Impute users' ages, genders and occupations in five folds, beside linear models."""
    directory = data / "jobs/movielens"
    likes, values = (
        pd.read_csv(directory / f"{name}.csv", dtype=str) for name in ("links", "literals")
    )
    rng, folds = np.random.default_rng(arguments.seed), pd.Series(-1, values.index)
    for attribute in USER_ATTRIBUTES:
        is_user_value = (values["attribute"] == attribute) & values["entity"].isin(likes["head"])
        folds[is_user_value] = rng.permutation(is_user_value.sum()) % FOLD_COUNT
    tables = []
    for fold in range(FOLD_COUNT):
        visible, run_directory = values[folds != fold], f"{out}-{arguments.seed}-{fold}"
        run = gnnlit.train(
            {"train": likes}, literals=visible, out=run_directory, **SHORT_RUN_OPTIONS
        )
        filled = run.fill(USER_ATTRIBUTES).rename(columns={"value": "gnnlit"})
        for attribute, masked in values[folds == fold].groupby("attribute"):
            linear, constant_prediction = predict_linear_baseline(likes, visible, masked, attribute)
            tables.append(
                masked.assign(linear=linear, simple=constant_prediction).merge(
                    filled, "left", VALUE_COLUMNS[:2]
                )
            )
    rows, methods = pd.concat(tables).set_index("attribute"), ["gnnlit", "linear", "simple"]
    ages = rows.loc["age", [*methods, "value", "low", "high"]].astype(float)
    errors = ages[methods].sub(ages["value"], axis=0).abs().mean(skipna=False)
    coverage = ages["value"].between(ages["low"], ages["high"]).mean()
    print("MovieLens, age: MAE {:.2f}, ridge {:.2f}, median {:.2f};".format(*errors), end=" ")
    print(f"{coverage:.1%} inside")
    is_met = errors["gnnlit"] < errors["linear"]
    for attribute in USER_ATTRIBUTES[1:]:
        attribute_rows = rows.loc[attribute]
        accuracy = attribute_rows[methods].eq(attribute_rows["value"], axis=0).mean()
        line = "MovieLens, {}: {:.3f} right, logistic regression {:.3f}, commonest {:.3f};"
        print(
            line.format(attribute, *accuracy),
            f"mean probability {attribute_rows['probability'].mean():.3f}",
        )
        is_met &= accuracy["gnnlit"] >= accuracy["linear"]
    return report_claim("better than ridge, and as good as logistic regression", is_met)


def measure_swap_recall(seed, out):
    """Swap the coordinates of 1% of the cities, and return each method's recall of them."""
    directory = locate_dataset("world")
    coordinates = ["latitude", "longitude"]
    values = read_tsv(directory / "numerical_literals.txt", VALUE_COLUMNS)
    table = values.pivot(index="entity", columns="attribute", values="value")
    swapped = table.dropna(subset=coordinates).sample(frac=0.01, random_state=seed).index
    table.loc[swapped, coordinates] = table.loc[swapped, coordinates[::-1]].to_numpy()
    values = table.melt(ignore_index=False).dropna().reset_index()
    splits = {name: directory / f"{name}.txt" for name in ("train", "valid", "test")}
    run = gnnlit.train(splits, literals=values, out=f"{out}-{seed}", **SHORT_RUN_OPTIONS)

    rows = values[values["attribute"].isin(coordinates)]
    links = read_tsv(splits["train"], TRIPLE_COLUMNS).drop_duplicates(["head", "relation"])
    links = links.pivot(index="head", columns="relation", values="tail")

    def compute_group_medians(relation):
        groups = [rows["attribute"], rows["entity"].map(links[relation])]
        return rows.groupby(groups)["value"].transform("median")

    def select_outliers(medians):
        return rows["entity"][(rows["value"] - medians).abs().nlargest(SUSPECT_COUNT).index]

    suspects = {
        "gnnlit": run.audit(values=True, top=SUSPECT_COUNT)["entity"],
        "time zone's or country's median": select_outliers(
            compute_group_medians("timezone").fillna(compute_group_medians("country"))
        ),
        "median": select_outliers(rows.groupby("attribute")["value"].transform("median")),
    }
    return {name: swapped.isin(entities).mean() for name, entities in suspects.items()}


def check_world(data, out, arguments):
    """Check that the audit finds 90% of the cities with swapped coordinates, over five seeds."""
    seeds = range(arguments.seed, arguments.seed + FOLD_COUNT)
    recalls = pd.DataFrame({seed: measure_swap_recall(seed, out) for seed in seeds})
    recalls["mean"] = recalls.mean(axis=1)
    print(f"world, swapped cities with a value among the {SUSPECT_COUNT} most suspect, by seed")
    print(recalls.to_string(float_format="{:.1%}".format))
    return report_claim("90% are found, on average", recalls["mean"]["gnnlit"] >= 0.9)


CHECKS = {"freebase": check_freebase, "movielens": check_movielens, "world": check_world}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("checks", nargs="*", default=list(CHECKS))
    parser.add_argument("--out", type=Path, help="Keep the runs here, and reuse those that are.")
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="Of FB15k-237.")
    parser.add_argument("--seed", type=int, default=0, help="Seed of the masks and swaps.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        out = arguments.out or Path(temporary_directory)
        results = [CHECKS[name](arguments.data, out / name, arguments) for name in arguments.checks]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
