"""`python -m benchmarks [NAME ...]` runs each `benchmarks/bench_NAME.py`, or all, and prints a Markdown table."""

import importlib
import sys
import tempfile
from pathlib import Path

benchmark_names = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
if unknown_names := set(sys.argv[1:]) - set(benchmark_names):
    sys.exit(f"No benchmark {', '.join(unknown_names)}. Choose from: {', '.join(benchmark_names)}.")

print("| Work | Baseline | qapref | Result | Target | Met |\n|---|---|---|---|---|---|")
for name in sys.argv[1:] or benchmark_names:
    with tempfile.TemporaryDirectory() as work_directory:
        for row in importlib.import_module(f"benchmarks.bench_{name}").run_benchmark(Path(work_directory)):
            target_status = {True: "yes", False: "**no**", None: "not measured"}[row.met]
            print(
                f"| {row.work} | {row.baseline} | {row.qapref} | {row.result} | {row.target} | {target_status} |",
                flush=True,
            )
