"""Check the latency and the reliability of `gnnlit serve`, as a process on a loopback port.

Usage: python -m scripts.checks.server RUN [latency] [clients] [kill]

It fails if a prediction takes over 3 times the Python call, if sixteen clients get other responses
than one, if memory grows meanwhile, or if `kill -9` loses a decision that was acknowledged.
"""

import argparse
import itertools
import random
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx2

import gnnlit
from scripts.benchmarks.serving import ServerProcess, get_cpu_seconds

QUERY_COUNT = 300
CLIENT_COUNT = 16
LOAD_SECONDS = 60
MEMORY_SAMPLE_COUNT = 6
KILL_COUNT = 3
REVIEWER_COUNT = 4
MAX_LATENCY_RATIO = 3
MAX_MEMORY_GROWTH = 0.01


def create_client(server):
    return httpx2.Client(base_url=f"{server.url}api/", timeout=600, trust_env=False)


def sample_triples(run, count):
    """Return `count` random triples of `run`, as dictionaries of identifiers."""
    entities = run.entities.identifiers
    relations = run.relations.identifiers
    return [
        {"head": entities[head], "relation": relations[relation], "tail": entities[tail]}
        for head, relation, tail in random.Random(0).sample(run.facts.tolist(), count)
    ]


def to_tail_query(triple):
    return {"head": triple["head"], "relation": triple["relation"]}


def check_latency(run, server):
    """Compare the wall-clock and CPU time of a prediction over HTTP with those of the Python call.

    The two alternate, so that both meet the same load. CPU time includes client and server.
    """
    queries = list(map(to_tail_query, sample_triples(run, QUERY_COUNT)))
    run.predict(**queries[0])
    with create_client(server) as client:
        predictors = {
            "Python": lambda query: run.predict(**query),
            "HTTP": lambda query: client.get("predict", params=query).raise_for_status().json(),
        }
        latencies = {name: [] for name in predictors}
        cpu_seconds = dict.fromkeys(predictors, 0.0)
        server_cpu_start = get_cpu_seconds(server.process)
        for query, name in itertools.product(queries, predictors):
            wall_start = time.perf_counter()
            cpu_start = time.process_time()
            predictors[name](query)
            latencies[name].append(time.perf_counter() - wall_start)
            cpu_seconds[name] += time.process_time() - cpu_start
        cpu_seconds["HTTP"] += get_cpu_seconds(server.process) - server_cpu_start
    medians = {name: statistics.median(latencies[name]) for name in predictors}
    for name in predictors:
        cpu_milliseconds = 1e3 * cpu_seconds[name] / QUERY_COUNT
        print(f"{name:6} median {1e3 * medians[name]:.1f} ms, CPU {cpu_milliseconds:.1f} ms")
    wall_ratio = medians["HTTP"] / medians["Python"]
    cpu_ratio = cpu_seconds["HTTP"] / cpu_seconds["Python"]
    print(f"HTTP takes {wall_ratio:.2f} times the Python call, and {cpu_ratio:.2f} times its CPU")
    assert max(wall_ratio, cpu_ratio) <= MAX_LATENCY_RATIO


def iter_mixed_requests(run):
    """Yield requests for a mix of API routes, as (path, query parameters, JSON body)."""
    triples = sample_triples(run, 12)
    for triple in triples:
        yield "predict", to_tail_query(triple), None
        yield "predict", {"relation": triple["relation"], "tail": triple["tail"]}, None
        yield "score", triple, None
        yield "explain", triple, None
        yield "entity", {"name": triple["tail"]}, None
        yield "neighbors", {"name": triple["tail"]}, None
        yield "missing", {"name": triple["head"]}, None
        yield "search", {"text": triple["head"][:3]}, None
    yield "predict", None, {"queries": list(map(to_tail_query, triples))}
    new_triple = triples[0] | {"head": "an unseen entity"}
    yield (
        "predict",
        None,
        {"queries": [to_tail_query(new_triple)], "new": {"triples": [new_triple]}},
    )
    yield "links", {"top": 100}, None


def check_concurrent_clients(run, server):
    """Check that concurrent clients get a single client's responses, and that memory is stable."""
    requests = list(iter_mixed_requests(run))

    def send_request(client, index):
        path, parameters, body = requests[index]
        response = client.request("POST" if body else "GET", path, params=parameters, json=body)
        return response.raise_for_status().content

    def send_requests_until_deadline(seed):
        """Send random requests, compare each response with the expected one, and count them."""
        rng = random.Random(seed)
        response_count = 0
        with create_client(server) as client:
            while time.monotonic() < deadline:
                index = rng.randrange(len(requests))
                assert send_request(client, index) == expected_responses[index], requests[index]
                response_count += 1
        return response_count

    with create_client(server) as client:
        expected_responses = [send_request(client, index) for index in range(len(requests))]
    deadline = time.monotonic() + LOAD_SECONDS
    rss_samples = [server.process.memory_info().rss]
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        response_counts = pool.map(send_requests_until_deadline, range(CLIENT_COUNT))
        for _ in range(MEMORY_SAMPLE_COUNT):
            time.sleep(LOAD_SECONDS / MEMORY_SAMPLE_COUNT)
            rss_samples.append(server.process.memory_info().rss)
        print(
            f"{CLIENT_COUNT} clients, {LOAD_SECONDS} s: {sum(response_counts):,} responses, each "
            "equal to a single client's"
        )
    print("Memory in MB, before and every 10 s:", *(f"{rss / 1e6:.0f}" for rss in rss_samples))
    assert rss_samples[-1] <= (1 + MAX_MEMORY_GROWTH) * rss_samples[0]


def check_decision_durability(run, server):
    """Kill the server while clients post decisions, and check that no acknowledged one is lost."""
    relation = run.relations.identifiers[0]
    entity_pairs = itertools.product(run.entities.identifiers, repeat=2)
    pair_lock = threading.Lock()
    acknowledged = {}

    def post_decisions_until_disconnected():
        with create_client(server) as client, suppress(httpx2.TransportError):
            for label in itertools.cycle([1, 0]):
                with pair_lock:
                    head, tail = next(entity_pairs)
                decision = {"head": head, "relation": relation, "tail": tail, "label": label}
                client.post("decisions", json={"decisions": [decision]}).raise_for_status()
                acknowledged[head, tail] = label

    for _ in range(KILL_COUNT):
        previous_count = len(acknowledged)
        with ThreadPoolExecutor() as pool:
            futures = [
                pool.submit(post_decisions_until_disconnected) for _ in range(REVIEWER_COUNT)
            ]
            time.sleep(2 + random.random())
            server.kill_and_restart()
            for future in futures:
                future.result()
        with create_client(server) as client:
            rows = client.get("decisions").json()
        saved = {(row["head"], row["tail"]): row["label"] for row in rows}
        lost = acknowledged.items() - saved.items()
        print(f"After kill -9: {len(acknowledged):,} decisions acknowledged, {len(lost)} lost")
        assert len(acknowledged) > previous_count
        assert not lost


CHECKS = {
    "latency": check_latency,
    "clients": check_concurrent_clients,
    "kill": check_decision_durability,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run")
    parser.add_argument("checks", nargs="*", metavar="|".join(CHECKS), default=list(CHECKS))
    arguments = parser.parse_args()
    run = gnnlit.load_run(arguments.run)
    with (
        tempfile.TemporaryDirectory() as directory,
        ServerProcess(arguments.run, "--decisions", Path(directory, "decisions.csv")) as server,
    ):
        for name in arguments.checks:
            CHECKS[name](run, server)


if __name__ == "__main__":
    main()
