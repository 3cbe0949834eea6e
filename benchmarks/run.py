"""Measure restdx beside a baseline, in one run, with the same threads and precision.

usage: python benchmarks/run.py NAME... [--json FILE]
       python benchmarks/run.py accuracy [OPTIONS]
"""

import argparse
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

from benchmarks.common import keep_all_memory  # noqa: E402
from bidsapp.core.environment import limit_threads  # noqa: E402

NAMES = ("brainnetcnn", "depressiongraph", "extract", "raw", "combat", "differences", "pvalue", "stack", "gpu")
NAMES += ("script", "interfaces", "questions", "scale", "abide", "growth")  # Whole commands.


def run_one(name):
    keep_all_memory()
    results = []
    for result in import_module(f"benchmarks.{name}").run():
        ours, baseline = result["ours_s"], result["baseline_s"]
        unit = result.get("unit", "s")
        against = f"against {baseline:9.4f} {unit} {baseline / ours:7.2f}x" if baseline else " " * 28
        print(f"{name:16s}{result['case']:58s}{ours:9.4f} {unit} {against}{result['peak_mb']:7.0f} MB", flush=True)
        results.append({"name": name} | result)
    # joblib's idle workers would keep this process from ending for five minutes.
    import_module("joblib.externals.loky").get_reusable_executor().shutdown(kill_workers=True)
    return results


def main():
    limit_threads()
    if sys.argv[1:2] == ["accuracy"]:  # It compares results, not times, and has options of its own.
        import_module("benchmarks.accuracy").main(sys.argv[2:])
        return
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", choices=NAMES)
    parser.add_argument("--json", type=Path, help="also write a list of {name, case, ours_s, baseline_s, peak_mb}")
    arguments, results = parser.parse_args(), []
    for name in arguments.names:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # So that memory is this benchmark's own.
            results += fresh.submit(run_one, name).result()
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
