"""Draws CPU and memory against ranks and bytes."""

import matplotlib as mpl

mpl.use("svg")
mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rankpump"})

from matplotlib import pyplot, ticker  # noqa: E402

LOOKS = {
    "floor": ("C floor", "#777777", "--"),
    "tuned": ("tuned Python loop", "#d98e04", "--"),
    "python": ("rankpump, Python engine", "#3b8bd0", "-"),
    "rust": ("rankpump, Rust engine", "#c0392b", "-"),
}
ACROSS = {"ranks": "ranks, 160 kB each", "bytes": "bytes, from 64 ranks"}


def plot(path, series, names):
    figure, grid = pyplot.subplots(2, 2, figsize=(9, 6), layout="constrained", sharex="col")
    for column, (across, points) in enumerate(series.items()):
        for axes, (field, unit) in zip(grid[:, column], (("cpu", "CPU, s"), ("mib", "peak memory, MiB")), strict=True):
            for name in names:
                label, colour, dashes = LOOKS[name]
                values = [paired.median(name, field) for paired in points.values()]
                axes.plot(list(points), values, dashes, color=colour, marker="o", markersize=3, label=label)
            axes.set(xscale="log", ylabel=unit, **({"yscale": "log"} if field == "cpu" else {"ylim": (0, None)}))
            axes.xaxis.set_major_formatter(ticker.EngFormatter())
            axes.yaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
            axes.grid(alpha=0.3)
        grid[1, column].set_xlabel(ACROSS[across])
    grid[0, 0].legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})
