"""Draws docs/chaos.svg from the runs that chaos.e2e.mjs kept: python3 chart.py RESULTS_FOLDER SVG_FILE"""

import json
import sys
from itertools import groupby
from pathlib import Path

import matplotlib.pyplot as plt

RESULTS = {"served": "#4c9a6a", "fallback": "#e8c15a", "failed": "#c23b3b"}


def draw(axes: plt.Axes, run: dict, title: str) -> None:
    last = int(run["requests"][-1]["at"] / 1000)
    steps: list[tuple[int, list[int]]] = []
    for second, requests in groupby(run["requests"], lambda request: int(request["at"] / 1000)):
        results = [request["result"] for request in requests]
        shares = [round(100 * results.count(result) / len(results)) for result in RESULTS]
        # Drawing only the changes keeps the file small.
        if not steps or shares != steps[-1][1] or second == last:
            steps.append((second, shares))
    seconds, columns = zip(*steps)
    axes.stackplot(seconds, *zip(*columns), labels=RESULTS, colors=RESULTS.values(), step="post")

    for fault in run["faults"]:
        start, end = fault["from"] / 1000, fault["to"] / 1000
        axes.hlines(104, start, end, color="black", clip_on=False)
        axes.text((start + end) / 2, 108, f"{fault['upstream']} {fault['kind']}", ha="center")
    axes.set(ylabel=f"{title}\n% of requests", ylim=(0, 100), xlim=(0, last))


def main(folder: str, svg: str) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tripline", "font.size": 9})
    figure, rows = plt.subplots(2, sharex=True, figsize=(8, 4), layout="constrained")
    for axes, name in zip(rows, ["without", "with"]):
        draw(axes, json.loads(Path(folder, f"{name}.json").read_text()), f"{name} tripline")
    rows[1].set_xlabel("seconds")
    rows[1].legend(loc="lower right", ncols=3)
    figure.savefig(svg, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
