"""Draws each case's ratio to its best peer as SVG, in one panel for each operation."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from store import Ratio

# In pixels. A row of a panel is the case's name, its bar, its ratio and its peer.
MARGIN, LEGEND, GUTTER = 18, 62, 18
NAME, PLOT, FIGURES = 144, 150, 144
HEADING, ROW, BAR, AXIS = 22, 15, 9, 32
PANEL = NAME + PLOT + FIGURES
LOWEST, HIGHEST = 0.5, 1.5  # a bar that goes further ends in a point

# The chart brings its own background, since a page's theme need not be the one that its browser reports.
STYLE = """
text { font: 11px system-ui, Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 13px; font-weight: 600 }
.end { text-anchor: end }
.middle { text-anchor: middle }
.quiet { fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 }
.grid { stroke: #d1d9e0 }
.par { stroke: #1f2328 }
.ahead { fill: #2f81f7; stroke: #2f81f7 }
.behind { fill: #db6d28; stroke: #db6d28 }
.estimate { fill-opacity: 0.12 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .quiet { fill: #9198a1 }
  .card { fill: #0d1117; stroke: #3d444d }
  .grid { stroke: #3d444d }
  .par { stroke: #e6edf3 }
}
"""


@dataclass
class Scale:
    """The ratios that every panel spans, in tenths."""

    low: int
    high: int

    def x(self, ratio: float) -> float:
        return NAME + PLOT * (min(max(10 * ratio, self.low), self.high) - self.low) / (self.high - self.low)

    def holds(self, ratio: float) -> bool:
        return self.low <= 10 * ratio <= self.high


def scale_for(cases: list[Ratio]) -> Scale:
    ratios = [0.9, 1.1, *(c.value for c in cases)]
    return Scale(math.floor(10 * max(min(ratios), LOWEST)), math.ceil(10 * min(max(ratios), HIGHEST)))


def text(x: float, y: float, words: str, classes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{classes}">{escape(words)}</text>'


def bar(start: float, end: float, middle: float, classes: str, pointed: bool = False) -> str:
    top, bottom = middle - BAR / 2, middle + BAR / 2
    tip = end + math.copysign(BAR / 2, end - start) * pointed
    corners = ((start, top), (end, top), (tip, middle), (end, bottom), (start, bottom))
    return f'<polygon points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in corners)}" class="{classes}"/>'


def height_of(cases: list[Ratio]) -> int:
    return HEADING + ROW * len(cases) + AXIS


def panel(title: str, cases: list[Ratio], scale: Scale) -> Iterator[str]:
    mean, bottom = statistics.geometric_mean(c.value for c in cases), HEADING + ROW * len(cases)
    yield text(0, 13, title, "title")
    yield text(PANEL, 13, f"mean {mean:.2f}", "end quiet")
    for tenths in range(scale.low, scale.high + 1):
        x = scale.x(tenths / 10)
        yield f'<path d="M{x:.1f} {HEADING}V{bottom}" class="grid"/>'
        if tenths % 2 == 0:
            yield text(x, bottom + 13, f"{tenths / 10:.1f}", "middle" if tenths == 10 else "middle quiet")
    for index, c in enumerate(cases):
        middle = HEADING + ROW * (index + 0.5)
        classes = ("ahead" if c.value >= 1 else "behind") + " estimate" * c.is_estimate
        yield text(NAME - 8, middle + 4, c.case, "end")
        yield bar(scale.x(1), scale.x(c.value), middle, classes, pointed=not scale.holds(c.value))
        yield text(NAME + PLOT + 34, middle + 4, f"{c.value:.2f}", "end")
        yield text(NAME + PLOT + 39, middle + 4, "~" * c.is_estimate + c.peer, "quiet")
    yield f'<path d="M{scale.x(1):.1f} {HEADING - 2}V{bottom + 2}" class="par"/>'


def legend() -> Iterator[str]:
    yield text(0, 13, "Moonkiln's speed over that of the best peer in each case, and the geometric means", "title")
    for x, classes, meaning in (
        (0, "ahead", "faster"),
        (80, "behind", "slower"),
        (164, "ahead estimate", "hollow, with ~: the peer did not run, and its figure is an estimate"),
    ):
        yield bar(x, x + 20, 32, classes)
        yield text(x + 26, 36, meaning, "quiet")


def placed(x: int, y: int, elements: Iterator[str]) -> list[str]:
    return [f'<g transform="translate({x} {y})">', *elements, "</g>"]


def draw(by_title: dict[str, list[Ratio]]) -> str:
    panels = list(by_title.items())
    heights = [height_of(cases) for _, cases in panels]
    on_the_left = min(range(len(panels), -1, -1), key=lambda count: max(sum(heights[:count]), sum(heights[count:])))
    scale = scale_for([case for _, cases in panels for case in cases])
    elements, height = placed(MARGIN, MARGIN, legend()), 0
    for column, stacked in enumerate((panels[:on_the_left], panels[on_the_left:])):
        y = MARGIN + LEGEND
        for title, cases in stacked:
            elements += placed(MARGIN + column * (PANEL + GUTTER), y, panel(title, cases, scale))
            y += height_of(cases)
        height = max(height, y)
    width = 2 * (MARGIN + PANEL) + GUTTER
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        "<!-- Drawn by tools/chart from results.json. -->",
        "<title>Moonkiln against the best peer of each case</title>",
        f"<style>{STYLE}</style>",
        f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="6" class="card"/>',
        *elements,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
