"""Compare `tune` with a default run, on validation data.

    .venv/bin/python -m scripts.checks.tune [DATA ...] [--minutes 10] [--out DIRECTORY]

The exit status is 1 if a tuned run ends below the default one.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import gnnlit


def check_tuning(data, minutes, out):
    """Return whether the tuned run's validation MRR is at least the default run's."""
    start_time, cpu_start_time = time.monotonic(), time.process_time()
    tuning = gnnlit.tune(data, minutes=minutes, out=out / "tuned")
    seconds, cpu_seconds = time.monotonic() - start_time, time.process_time() - cpu_start_time
    default = gnnlit.train(data, out=out / "default", resume=True, progress=False)
    tuned_mrr, default_mrr = (run.metrics["valid"]["mrr"] for run in (tuning.run, default))
    outcomes = tuning.trials["outcome"].value_counts().to_dict()
    print(f"{data}: {seconds:.0f} s, {cpu_seconds:.0f} CPU seconds, trials {outcomes}")
    print(f"  {tuning.verdict}\n  chosen: {tuning.values}")
    print(f"  valid MRR of the runs: tuned {tuned_mrr:.4f}, default {default_mrr:.4f}", flush=True)
    return tuned_mrr >= default_mrr


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=["codex-s", "litwd1k"])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        out = Path(arguments.out or temporary_directory)
        passed = [
            check_tuning(data, arguments.minutes, out / Path(data).name) for data in arguments.data
        ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
