"""Draw the chart of served throughput from its table in the manual, so that the two can't differ. It needs matplotlib.

python -m benchmarks.plot_serving
"""

from itertools import dropwhile, takewhile
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent.parent / "docs"
TABLE_START = "| Engine, by its number of clients |"


def read_table():
    """Return each engine's times real time, by its number of clients. An empty cell was not measured."""
    lines = (DOCS / "performance.md").read_text(encoding="utf-8").splitlines()
    table = takewhile(bool, dropwhile(lambda line: not line.startswith(TABLE_START), lines))
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table)
    engines = {}
    for name, *cells in rows:
        measured = zip(header[1:], cells, strict=True)
        engines[name.replace("`", "")] = {
            int(clients): int(cell.replace(",", "")) for clients, cell in measured if cell
        }
    return engines


def main():
    plt.rcParams["svg.fonttype"] = "none"
    plt.rcParams["svg.hashsalt"] = "stepgraph"  # the same table then gives the same file
    figure, axes = plt.subplots(figsize=(7.2, 4.4), layout="constrained")
    engines = read_table()
    for name, speeds in engines.items():
        is_ours = name.startswith("stepgraph")
        axes.plot(
            speeds.keys(), speeds.values(), "o-" if is_ours else ".--", label=name, linewidth=2.5 if is_ours else 1.2
        )
    axes.set_title("Qwen3-TTS 1.7B, streamed as PCM over HTTP")
    axes.set(xlabel="Clients", ylabel="All clients' sound, times real time", ylim=(0, None))
    axes.set_xticks([1, 64, 128, 256, 512])
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", frameon=False)
    figure.savefig(DOCS / "serving.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
