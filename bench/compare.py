#!/usr/bin/env python3
"""Times Weft and its peers on one GPU, and draws the README's chart.

`measure` needs weft_bench and what peers/gpu_peers.py needs. `draw` needs only matplotlib, so it can run on
another machine. With neither named, both run.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
FORMAT_VERSION = 1

# One measurement, as peers/gpu_peers.py prints it. Weft's have the peer "weft".
Row = dict[str, Any]

# Each is weft_bench's gpu_NAME, and these commands of the peers.
WORKS = {
    "train": ["train", "train_hf"],
    "adapters": ["adapters"],
    "generate": ["generate"],
    "moe": ["moe"],
    "grouped": ["grouped"],
    "gemm": ["gemm"],
    "fp8_grouped": ["fp8_grouped"],
    "fp8_gemm": ["fp8_gemm"],
    "attention": ["attention"],
    "wide_attention": ["wide_attention"],
    "delta_rule": ["delta_rule"],
    "newton_schulz": ["newton_schulz"],
    "adamw": ["adamw"],
    "language": ["language"],
    "launch": ["launch"],
}


class Comparison(NamedTuple):
    label: str
    work: str
    peer: str
    # A cost: less is better.
    field: str = "ms"


COMPARISONS = [
    Comparison("Training step of moe-1.3b · transformers", "train", "transformers"),
    Comparison("Training step of moe-1.3b · torch.compile", "train", "torch-compile"),
    Comparison("Its peak memory · torch.compile", "train", "torch-compile", "peak_gib"),
    Comparison("LoRA step of three models · transformers with PEFT", "adapters", "peft"),
    Comparison("Generation, 1 and 64 texts · transformers", "generate", "transformers"),
    Comparison("MoE layer, both passes · torch.compile", "moe", "torch-compile"),
    Comparison("Grouped GEMMs · torch._grouped_mm", "grouped", "torch"),
    Comparison("Dense GEMMs · cuBLAS", "gemm", "cublas"),
    Comparison("Dense GEMMs · Triton", "gemm", "triton"),
    Comparison("Grouped FP8 GEMMs · DeepGEMM", "fp8_grouped", "deepgemm"),
    Comparison("Dense FP8 GEMMs · DeepGEMM", "fp8_gemm", "deepgemm"),
    Comparison("Attention, both passes · cuDNN", "attention", "cudnn"),
    Comparison("Attention, both passes · FlashAttention-2", "attention", "flash2"),
    Comparison("Attention, heads of 192 and 256 · cuDNN", "wide_attention", "cudnn"),
    Comparison("Gated delta rule · flash-linear-attention", "delta_rule", "fla"),
    Comparison("Muon's Newton-Schulz steps · cuBLAS", "newton_schulz", "torch"),
    Comparison("Clipping and AdamW · PyTorch's fused kernels", "adamw", "torch-fused"),
    Comparison("18 kernels in both languages · Triton", "language", "triton"),
    Comparison("Launch of a kernel · Triton", "launch", "triton", "us"),
]


def output_of(command: list[str], failures: list[str]) -> str:
    """What the command prints, with no tuning results and no compiled code at its start."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"WEFT_CACHE_DIR": cache, "WEFT_TUNE": "off"}
        ended = subprocess.run(
            command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, check=False
        )
    if ended.returncode != 0:
        failures.append(f"{' '.join(command)} ended with status {ended.returncode}")
    return ended.stdout


def weft_row(work: str, result: dict[str, Any]) -> Row:
    """From one of Google Benchmark's results, such as that of gpu_gemm/64/64/64/iterations:1/manual_time."""
    parts = result["name"].split("/")[1:-2]
    row: Row = {"work": work, "peer": "weft"}
    if work == "launch":
        return row | {"us": round(result["real_time"], 3)}
    if work in ("gemm", "newton_schulz", "adamw"):
        parts = ["x".join(parts)]
    if work == "attention":
        parts = ["b{}h{}kv{}s{}d{}".format(*parts)]
    if work == "wide_attention":
        parts = ["b{}h{}kv{}s{}d{}v{}".format(*parts)]
    if work == "delta_rule":
        parts = ["b{}h{}kv{}s{}d{}".format(*parts[1:]), parts[0]]
    row |= dict(zip(("shape", "form"), parts, strict=False)) | {"ms": round(result["real_time"] / 1e3, 4)}
    for counter in ("peak_GiB", "kept_MiB", "first_step_s"):
        if counter in result:
            row[counter.lower()] = round(result[counter], 3)
    return row


def measure(bench: Path, work: str, failures: list[str]) -> dict[str, Any] | None:
    """Gives nothing unless both Weft and a peer did the work."""
    print(f"Timing {work}", file=sys.stderr)
    rows: list[Row] = []
    ours = output_of(
        [str(bench.resolve()), f"--benchmark_filter=^gpu_{work}/", "--benchmark_format=json"], failures
    )
    for result in json.loads(ours or "{}").get("benchmarks", []):
        if result.get("error_occurred"):
            failures.append(f"{result['name']}: {result['error_message']}")
        else:
            rows.append(weft_row(work, result))
    theirs = output_of([sys.executable, str(ROOT / "bench/peers/gpu_peers.py"), *WORKS[work]], failures)
    # The first line describes the machine.
    peers = [json.loads(line) for line in theirs.splitlines() if line.startswith("{")]
    if not rows or len(peers) < 2:
        failures.append(f"there is nothing to compare for {work}, so its results were not replaced")
        return None
    return {"version": FORMAT_VERSION, "machine": peers[0], "rows": rows + peers[1:]}


def with_earlier_rows(results: dict[str, Any], path: Path) -> dict[str, Any]:
    """Keeps what the file has of other works, if it is from the same kind of machine."""
    earlier = json.loads(path.read_bytes()) if path.exists() else {}
    if any(earlier.get(field) != results[field] for field in ("version", "machine")):
        return results
    measured = {row["work"] for row in results["rows"]}
    return results | {
        "rows": [row for row in earlier["rows"] if row["work"] not in measured] + results["rows"]
    }


def ratios(rows: list[Row], comparison: Comparison) -> Iterator[float]:
    """The peer's cost over Weft's, for each shape that both have."""

    def costs(peer: str) -> dict[tuple[str, str], float]:
        return {
            (row.get("shape", ""), row.get("form", "")): row[comparison.field]
            for row in rows
            if (row["work"], row["peer"]) == (comparison.work, peer)
        }

    ours = costs("weft")
    return (cost / ours[case] for case, cost in costs(comparison.peer).items() if case in ours)


def draw(results: dict[str, Any], chart: Path) -> None:
    if results["version"] != FORMAT_VERSION:
        raise ValueError(f"the results have version {results['version']}, and this reads {FORMAT_VERSION}")
    bars = {c.label: found for c in COMPARISONS if (found := list(ratios(results["rows"], c)))}
    if not bars:
        raise ValueError("the results hold no work that both Weft and a peer did")

    import matplotlib.figure

    # The same results give the same file.
    matplotlib.rcParams.update({"svg.hashsalt": "weft", "font.size": 10})
    figure = matplotlib.figure.Figure(figsize=(8.6, 1.2 + 0.32 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for place, (label, values) in enumerate(bars.items()):
        mean = statistics.geometric_mean(values)
        axes.barh(place, mean - 1, left=1, height=0.66, color="#4c8fd6" if mean >= 1 else "#aab4bf")
        if len(values) > 1:
            axes.plot(values, [place] * len(values), "o", color="#16324f", markersize=2.5)
        axes.text(1.05 * max(*values, 1), place, f"{mean:.2f}×", va="center")
        print(f"{mean:5.2f}×  {min(values):5.2f} to {max(values):5.2f}  {label}")
    axes.axvline(1, color="#16324f", linewidth=0.8)
    axes.set_yticks(range(len(bars)), list(bars))
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlim(0.8 * min(1, *map(min, bars.values())), 1.9 * max(1, *map(max, bars.values())))
    axes.invert_yaxis()
    axes.set_xlabel(
        "The peer's cost over Weft's: above 1, Weft is ahead.\nDots are shapes, bars their geometric mean."
    )
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    machine = results["machine"]
    versions = f"PyTorch {machine['torch'].split('+')[0]}, Triton {machine['triton']}"
    figure.suptitle(f"Weft against its peers: {machine['device']}, {versions}", fontsize=10)
    figure.savefig(chart, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", nargs="?", choices=["measure", "draw"])
    parser.add_argument("--results", type=Path, default=ROOT / "docs/speed.json")
    parser.add_argument("--chart", type=Path, default=ROOT / "docs/speed.svg")
    parser.add_argument("--bench", type=Path, default=ROOT / "build/bin/weft_bench", help="the program")
    parser.add_argument(
        "--only", nargs="+", choices=list(WORKS), default=list(WORKS), help="the works to time again"
    )
    arguments = parser.parse_args()
    failures: list[str] = []
    try:
        # Each work is saved as it ends, so a failure or an interruption costs only one.
        for work in arguments.only if arguments.step != "draw" else []:
            if results := measure(arguments.bench, work, failures):
                results = with_earlier_rows(results, arguments.results)
                arguments.results.write_text(json.dumps(results, indent=1) + "\n")
        if arguments.step != "measure":
            draw(json.loads(arguments.results.read_bytes()), arguments.chart)
    except KeyError as error:
        failures.append(f"the results lack {error}")
    except (OSError, ValueError, ImportError) as error:
        failures.append(str(error))
    if failures:
        sys.exit("\n".join(f"compare.py: {failure}" for failure in failures))


if __name__ == "__main__":
    main()
