"""Times every public function and command beside its peer, and prints Markdown tables.

"First" is the first call in a process, which loads or compiles kernels and may build the input.
"Memory" is the peak that one call allocates. "×10" is the growth in time at ten times the size.
"""

import argparse
import contextlib
import importlib
import os
import tempfile
import tracemalloc
import warnings

from harness import measure_seconds

SUITES = (
    "envs",
    "datasets",
    "planning",
    "partition",
    "metric",
    "abstractions",
    "decisions",
    "learners",
    "tables",
    "workflows",
    "commands",
)


def format_duration(time):
    scale, unit = next(
        (s, u) for s, u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if time >= s or u == "µs"
    )
    return f"{format_number(time / scale)} {unit}"


def format_number(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def measure_peak_megabytes(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measure_median_run(case, run_count):
    """Return our seconds and the peer's, from the run of median ratio, or else of median time."""
    runs = [
        (measure_seconds(case.job, once="compiling" in case.name), case.peer and case.peer())
        for _ in range(run_count)
    ]
    return sorted(runs, key=lambda run: run[0] / (run[1] or 1))[run_count // 2]


def measure_case(case, quick, run_count, measure_memory):
    first_seconds = measure_seconds(case.job, once=True)
    warm_seconds, peer_seconds = measure_median_run(case, run_count)
    target = ""
    if case.max_seconds:
        target = f"under {format_duration(case.max_seconds)}" + (
            "" if warm_seconds < case.max_seconds else " **missed**"
        )
    elif case.target and peer_seconds:
        target = f"{format_number(case.target)}×" + (
            "" if peer_seconds / warm_seconds >= case.target else " **missed**"
        )
    growth = ""
    if case.scaled_job and not quick:
        case.scaled_job()
        growth = f"{measure_seconds(case.scaled_job, budget_seconds=0.2) / warm_seconds:.1f}"
    return [
        case.name,
        format_duration(first_seconds),
        format_duration(warm_seconds),
        f"{case.peer_name}: {format_duration(peer_seconds)}{' (extrapolated)' * case.extrapolated}"
        if peer_seconds
        else "",
        f"{format_number(peer_seconds / warm_seconds)}×" if peer_seconds else "",
        target,
        f"{format_number(round(measure_peak_megabytes(case.job), 1))} MB"
        if measure_memory and not quick
        else "",
        growth,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--only", default="", help="the jobs whose names contain this")
    parser.add_argument("--quick", action="store_true", help="leave out memory and growth")
    parser.add_argument("--runs", type=int, default=1, help="report the median of this many runs")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ["MINARI_DATASETS_PATH"] = os.path.join(directory, "minari")
        for suite in arguments.suites or SUITES:
            print(f"\n### {suite.capitalize()}\n")
            print(
                "| Job | First | Warm | Peer | Ratio | Target | Memory | ×10 |\n" + "|---" * 8 + "|"
            )
            for case in importlib.import_module(suite).generate_cases():
                if arguments.only in case.name:
                    cells = measure_case(case, arguments.quick, arguments.runs, suite != "commands")
                    print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
