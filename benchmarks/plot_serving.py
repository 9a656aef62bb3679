"""Draw the charts of serving from their tables in the manual, so that the two can't differ. It needs matplotlib.

python -m benchmarks.plot_serving
"""

from itertools import dropwhile, takewhile
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent.parent / "docs"
THROUGHPUT_TABLE = "| Engine, by its number of clients |"
FIRST_AUDIO_TABLE = "| Our first audio, by the number of clients |"


def read_table(start):
    """Return each row's figures by the number of clients. An empty cell was not measured."""
    lines = (DOCS / "performance.md").read_text(encoding="utf-8").splitlines()
    table = takewhile(bool, dropwhile(lambda line: not line.startswith(start), lines))
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table)
    figures = {}
    for name, *cells in rows:
        measured = zip(header[1:], cells, strict=True)
        figures[name.replace("`", "")] = {
            int(clients): int(cell.replace(",", "")) for clients, cell in measured if cell
        }
    return figures


def draw_by_clients(axes, engines):
    (our_name, ours), *others = engines.items()
    axes.plot(ours.keys(), ours.values(), "o-", label=our_name, linewidth=2.5)
    for name, speeds in others:
        axes.plot(speeds.keys(), speeds.values(), ".--", label=name, linewidth=1.2)
    axes.set(xlabel="Clients", xticks=[1, 64, 128, 256, 512])


def draw_by_first_audio(axes, engines):
    (our_name, ours), *others = engines.items()
    first_audio = read_table(FIRST_AUDIO_TABLE)["At p50, ms"]
    axes.plot(first_audio.values(), ours.values(), "o-", label=our_name, linewidth=2.5)
    for clients, speed in ours.items():
        label = "1 client" if clients == 1 else f"{clients} clients"
        axes.annotate(label, (first_audio[clients], speed), (9, -3), textcoords="offset points")

    edges = (0, 1.2 * max(first_audio.values()))
    for name, speeds in others:
        highest = max(speeds.values())
        axes.plot(edges, (highest, highest), "--", label=f"The most of {name}", linewidth=1.2)
    axes.set(xlabel="First audio at p50, ms", xlim=edges)


def save_chart(file_name, draw):
    figure, axes = plt.subplots(figsize=(7.6, 4.4), layout="constrained")
    draw(axes, read_table(THROUGHPUT_TABLE))
    axes.set_title("Qwen3-TTS 1.7B on an H100, streamed as PCM over HTTP")
    axes.set(ylabel="All clients' sound, times real time", ylim=(0, None))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", frameon=False)
    figure.savefig(DOCS / file_name, metadata={"Date": None})


def main():
    plt.rcParams["svg.fonttype"] = "none"
    plt.rcParams["svg.hashsalt"] = "stepgraph"  # the same table then gives the same file
    save_chart("serving.svg", draw_by_clients)
    save_chart("first-audio.svg", draw_by_first_audio)


if __name__ == "__main__":
    main()
