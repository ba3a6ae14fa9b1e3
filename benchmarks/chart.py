"""Draws the ingest benchmark's results as a bar chart."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter


def draw(rows: list[tuple[str, float, float]], phoenix: float | None, path: Path) -> None:
    names, ours, theirs = zip(*rows, strict=True)
    places = np.arange(len(rows))
    figure = Figure((8, 1 + 0.4 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh(places - 0.2, ours, 0.38, color="#2563eb", label="otelquorum, with commits")
    axes.barh(places + 0.2, theirs, 0.38, color="#a3a3a3", label="Collector, span metrics")
    if phoenix:
        axes.axvline(phoenix, color="#c2410c", label=f"Phoenix, on agents: {phoenix:.0f}")
    axes.set_yticks(places, names)
    axes.invert_yaxis()
    axes.set_xlabel("spans per CPU second")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
