"""The results as Markdown tables and as a chart."""

from statistics import median

from matplotlib.figure import Figure

from .libraries import OURS

TIMES = {"fit": ("Fit", 1, "s"), "batch": ("Batch", 1e3, "ms"), "row": ("One row", 1e6, "µs")}
CHART_CASES = ("tall", "wide", "regression", "frame", "forest", "forest-regression")


def _table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def _lead(figures, measure):
    if measure not in figures[OURS]:
        return ""
    peers = {library: each[measure] for library, each in figures.items() if library != OURS}
    if measure == "loss":
        return f"{figures[OURS][measure] / median(peers.values()):.3f}"
    rival = min(peers, key=peers.get)
    return f"{peers[rival] / figures[OURS][measure]:.1f} ({rival})"


def markdown(results):
    leads, details, machines, versions = [], [], set(), set()
    for name, result in results.items():
        figures, conditions = result["libraries"], result["conditions"]
        machines.add(f"{conditions['threads']} threads on {conditions['machine']}")
        if OURS in figures and len(figures) > 1:
            leads.append([name, conditions["shape"], *(_lead(figures, each) for each in (*TIMES, "loss"))])
        for library, each in figures.items():
            versions.add(f"{library} {each['version']}")
            times = [
                _number(each[key] * factor) if key in each else "" for key, (_, factor, _) in TIMES.items()
            ]
            details.append([name, library, *times, f"{each['loss']:.4f}" if "loss" in each else ""])
    titles = [title for title, _, _ in TIMES.values()]
    parts = [
        f"Measured with {'; '.join(sorted(machines))}. Versions: {', '.join(sorted(versions))}.",
        "The fastest peer's time over fastensemble's (above 1, fastensemble leads), and fastensemble's loss "
        "over the median of the peers' (below 1, it leads):",
        _table(["Case", "Rows x columns", *titles, "Loss ratio"], leads),
        _table(
            ["Case", "Library", *(f"{title}, {unit}" for title, _, unit in TIMES.values()), "Loss"], details
        ),
    ]
    return "\n\n".join(parts) + "\n"


def chart(results):
    names = [name for name in CHART_CASES if name in results] or list(results)[:6]
    n_rows = -(-len(names) // 2)
    figure = Figure(figsize=(9, 0.4 + 1.6 * n_rows), layout="constrained")
    figure.suptitle("Seconds to fit (shorter is better)")
    for place, name in enumerate(names, 1):
        seconds = {library: each["fit"] for library, each in results[name]["libraries"].items()}
        libraries = sorted(seconds, key=seconds.get, reverse=True)
        axes = figure.add_subplot(n_rows, 2, place, xticks=[])
        colours = ["#0072b2" if library == OURS else "#b8b8b8" for library in libraries]
        bars = axes.barh(libraries, [seconds[library] for library in libraries], color=colours)
        axes.bar_label(bars, fmt=_number, padding=3)
        axes.margins(x=0.15)
        axes.set_title(f"{name}, {results[name]['conditions']['shape']}", loc="left", fontsize=10)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure
