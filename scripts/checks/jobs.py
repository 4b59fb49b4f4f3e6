"""Three jobs as users would do them, each beside the simple baseline that they would write.

    .venv/bin/python -m scripts.checks.jobs JOBS [chinook] [movielens] [dblp-acm] [--out DIRECTORY]

JOBS holds a directory for each job; docs/results.md says what is in them. gnnlit runs with its
defaults. The baselines' penalties are those that do best on the truth, which favours them.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import ndcg_score

import gnnlit

TOP_K = 10


def read_table(path):
    """Read a CSV file with every cell as text."""
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def print_result(job, score, baseline_score, baseline_name):
    """Print gnnlit's score on a job beside the baseline's."""
    print(f"{job:44} gnnlit {score:.3f}   {baseline_name} {baseline_score:.3f}", flush=True)


def compute_hits_at_1(run, truth, **predict_options):
    """Return the fraction of the triples `truth` whose tail is the top prediction."""
    answers = run.predict_many(truth[["head", "relation"]], top=1, **predict_options)
    return np.mean(answers["answer"].to_numpy() == truth["tail"].to_numpy())


def check_chinook(directory, train_options):
    """Predict the missing genres of tracks, beside logistic regression."""
    links, literals = read_table(directory / "links.csv"), read_table(directory / "literals.csv")
    run = gnnlit.train(
        directory / "links.csv", literals=directory / "literals.csv", **train_options
    )
    features = {}
    artists = dict(links.loc[links.relation == "ArtistId", ["head", "tail"]].to_numpy())
    for head, relation, tail in links[links.relation != "GenreId"].to_numpy():
        features.setdefault(head, {})[f"{relation} {tail}"] = 1
        features.setdefault(tail, {})[f"{head} {relation}"] = 1
        if relation == "AlbumId":
            features[head][artists.get(tail, "")] = 1
    for entity, _, composer in literals[literals.attribute == "Composer"].to_numpy():
        features.setdefault(entity, {})[composer] = 1
    labelled, vectorizer = links[links.relation == "GenreId"], DictVectorizer()
    rows = vectorizer.fit_transform(features[track] for track in labelled["head"])
    models = [
        LogisticRegression(C=c, max_iter=500).fit(rows, labelled["tail"]) for c in (1, 10, 100)
    ]
    for scenario in ("scattered", "albums"):
        truth = read_table(directory / f"truth_{scenario}.csv")
        query_rows = vectorizer.transform(features[track] for track in truth["head"])
        best = max(model.score(query_rows, truth["tail"]) for model in models)
        job = f"Chinook, genre, {scenario}: accuracy"
        print_result(job, compute_hits_at_1(run, truth), best, "logistic regression")


def build_interaction_matrix(likes, users, films):
    """Return the [users, films] matrix of like counts."""
    table = pd.crosstab(likes["head"], likes["tail"])
    return table.reindex(index=users, columns=films, fill_value=0).to_numpy(float)


def compute_ndcg(run, truth, films, **predict_options):
    """Return the NDCG@k of the run's predictions for the users in `truth`."""
    queries = truth[["head", "relation"]].drop_duplicates()
    answers = run.predict_many(queries, top=TOP_K, **predict_options).dropna(subset="answer")
    gains = (TOP_K + 1 - answers["rank"].astype(float)).groupby(
        [answers["head"], answers["answer"]]
    )
    films = films.union(answers["answer"].unique())
    scores = gains.max().unstack().reindex(index=queries["head"], columns=films).fillna(0)
    return ndcg_score(build_interaction_matrix(truth, queries["head"], films), scores, k=TOP_K)


def check_movielens(directory, train_options):
    """Recommend known films beside EASE, and unrated films beside ridge regression."""
    likes, truth = read_table(directory / "links.csv"), read_table(directory / "truth.csv")
    run = gnnlit.train(
        directory / "links.csv", literals=directory / "literals.csv", **train_options
    )
    users, films = pd.Index(likes["head"].unique()), pd.Index(likes["tail"].unique())
    truth = truth[truth["head"].isin(users)]
    films, has_query = films.union(truth["tail"].unique()), users.isin(truth["head"])
    interactions, relevance = (
        build_interaction_matrix(likes, users, films),
        build_interaction_matrix(truth, users[has_query], films),
    )

    def score_ease(penalty):
        """Return the NDCG@k of EASE with this L2 penalty."""
        inverse = np.linalg.inv(interactions.T @ interactions + penalty * np.eye(len(films)))
        scores = interactions - interactions @ inverse / inverse.diagonal()
        return ndcg_score(relevance, (scores - 1e3 * interactions)[has_query], k=TOP_K)

    best = max(map(score_ease, (50, 100, 200, 400, 800)))
    print_result("MovieLens: NDCG@10", compute_ndcg(run, truth, films), best, "EASE")

    film_literals = pd.concat(
        [read_table(directory / name) for name in ("literals.csv", "new_literals.csv")]
    )
    new_films = pd.Index(read_table(directory / "new_literals.csv")["entity"].unique())
    truth = read_table(directory / "truth_new.csv").query("head in @users")
    genres, dates = (
        film_literals[film_literals.attribute == name] for name in ("genre", "released")
    )
    table = pd.crosstab(genres["entity"], genres["value"])
    years = pd.to_datetime(dates.set_index("entity")["value"]).dt.year
    table = table.join(pd.get_dummies(years // 10, dtype=float).rename(columns=str), how="outer")
    old_features, new_features = (
        table.reindex(film_ids).fillna(0).to_numpy() for film_ids in (films, new_films)
    )
    has_query = users.isin(truth["head"])
    relevance = build_interaction_matrix(truth, users[has_query], new_films)
    ridges = (
        Ridge(alpha).fit(old_features, interactions[has_query].T) for alpha in (1, 10, 100, 1000)
    )
    best = max(ndcg_score(relevance, ridge.predict(new_features).T, k=TOP_K) for ridge in ridges)
    extended_run = run.with_entities(literals=directory / "new_literals.csv")
    score = compute_ndcg(extended_run, truth, new_films, candidates=list(new_films))
    print_result("MovieLens, new films: NDCG@10", score, best, "ridge on genre and decade")


def check_dblp_acm(directory, train_options):
    """Match the records of two catalogues, beside TF-IDF over character trigrams."""
    records, truth = read_table(directory / "records.csv"), read_table(directory / "truth.csv")
    acm_records = records[records["id"].str.startswith("acm")]
    query_rows = records.set_index("id").loc[truth["head"]]
    tfidf = TfidfVectorizer(analyzer="char", ngram_range=(3, 3))
    tfidf.fit(records["title"] + " " + records["authors"])
    left, right = (
        tfidf.transform(table["title"] + " " + table["authors"])
        for table in (query_rows, acm_records)
    )
    same_year = query_rows["year"].to_numpy()[:, None] == acm_records["year"].to_numpy()
    matches = acm_records["id"].to_numpy()[(sparse.csr_array(left @ right.T) + same_year).argmax(1)]
    baseline = np.mean(matches == truth["tail"].to_numpy()), "trigrams and year"

    run = gnnlit.train(directory / "links.csv", literals=directory / "records.csv", **train_options)
    print_result("DBLP-ACM, known records: Hits@1", compute_hits_at_1(run, truth), *baseline)
    is_new = records["id"].isin([*truth["head"], *truth["tail"]])
    train_options = train_options | {"out": f"{train_options['out']}-without-new"}
    run = gnnlit.train(directory / "links.csv", literals=records[~is_new], **train_options)
    extended_run = run.with_entities(literals=records[is_new])
    print_result("DBLP-ACM, new records: Hits@1", compute_hits_at_1(extended_run, truth), *baseline)


JOBS = {"chinook": check_chinook, "movielens": check_movielens, "dblp-acm": check_dblp_acm}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--out", type=Path, help="Keep the runs here, and reuse those that are.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for job in arguments.jobs:
            train_options = {
                "out": (arguments.out or Path(temporary_directory)) / job,
                "resume": True,
                "progress": False,
            }
            JOBS[job](arguments.directory / job, train_options)


if __name__ == "__main__":
    main()
