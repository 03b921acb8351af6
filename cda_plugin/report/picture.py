"""Charts as a PNG, for a model card. Nothing here touches pyplot or a matplotlib setting."""

import io

import numpy as np

from .charts import FAINT, Chart


def as_png(charts: list[Chart]) -> bytes:
    from matplotlib.figure import Figure

    figure, buffer = Figure(figsize=(4.8 * len(charts), 4.2)), io.BytesIO()
    margins = {"left": 0.18 / len(charts), "right": 1 - 0.05 / len(charts), "top": 0.92, "bottom": 0.12, "wspace": 0.25}
    for axes, chart in zip(figure.subplots(1, len(charts), squeeze=False, gridspec_kw=margins)[0], charts, strict=True):
        for marks in chart.marks:
            (x, y, start), style = np.reshape(marks.points(), (-1, 3)).T, {"color": marks.colour, "label": marks.name}
            if marks.kind == "bars":
                axes.bar(x, y, 0.9 * marks.size, **style)
            elif marks.kind == "ranges":
                axes.vlines(x, start, y, linewidth=1, **style)
            else:
                axes.plot(x, y, {"line": "-", "dashed": "--", "dots": "o"}[marks.kind], ms=2 * marks.size, **style)
        axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel=chart.x_label, ylabel=chart.y_label)
        axes.set_xticks(list(chart.x_ticks), chart.x_ticks.values())
        axes.set_yticks(list(chart.y_ticks), chart.y_ticks.values())
        axes.set_title(chart.title, loc="left", fontweight="bold", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(FAINT)
        axes.legend(frameon=False, fontsize=9, loc="upper left")
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
