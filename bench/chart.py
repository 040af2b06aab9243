"""Draws the comparison as an SVG of bars, which reads on a light or a dark page."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

LABEL_WIDTH, BARS_WIDTH, NOTE_WIDTH, ROW_HEIGHT, TOP = 330, 260, 150, 21, 34
AHEAD, BEHIND, INK = "#2f81f7", "#d1700f", "#768390"


@dataclass(frozen=True)
class Bar:
    label: str
    ratio: float
    peer: str


def svg(title: str, bars: Sequence[Bar]) -> str:
    scale = BARS_WIDTH / max(1.0, *(bar.ratio for bar in bars))
    width, height = LABEL_WIDTH + BARS_WIDTH + NOTE_WIDTH, TOP + ROW_HEIGHT * len(bars) + 6
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
        f'font-family="sans-serif" font-size="13" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        f'<text x="0" y="16" font-weight="bold">{escape(title)}</text>',
    ]
    for row, bar in enumerate(bars):
        y, length = TOP + ROW_HEIGHT * row, bar.ratio * scale
        parts += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y + 12}" text-anchor="end">'
            f"{escape(bar.label)}</text>",
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{length:.0f}" height="15" '
            f'fill="{AHEAD if bar.ratio >= 1 else BEHIND}"/>',
            f'<text x="{LABEL_WIDTH + max(length, scale) + 6:.0f}" y="{y + 12}">'
            f"{bar.ratio:.2f}x {escape(bar.peer)}</text>",
        ]
    parts.append(f'<path d="M{LABEL_WIDTH + scale:.0f} {TOP - 6}V{height}" stroke="{INK}"/>')
    return "\n".join([*parts, "</svg>", ""])
