"""Draws docs/speed.png from the table of speed-ups in docs/performance.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.timing import arguments

arguments().parse_args()
rows = re.findall(
    r"^\| ([^|]+) \|.*\| \*\*([\d.]+)x\*\* \| ([\d.]+)x \|", Path("docs/performance.md").read_text(), re.M
)
names = [name.replace("`", "") for name, _, _ in rows]
figure = Figure(figsize=(7, 0.45 * len(rows) + 0.9), layout="constrained")
axes = figure.subplots()
bars = axes.barh(names, [float(reached) for _, reached, _ in rows], color="#3b7dbf", label="measured")
axes.bar_label(bars, fmt="%gx", padding=8)
axes.scatter([float(target) for *_, target in rows], names, marker="|", s=300, color="black", label="target")
axes.set(xlabel="times faster than the baseline, on 2 cores", xmargin=0.1)
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
axes.legend(loc="lower right", frameon=False)
figure.savefig("docs/speed.png", dpi=110)
