"""Refund threads a second at 64, as an SVG bar chart on a linear scale."""

from html import escape

from results import NAMES, STORES, Line, Results
from tables import configurations, number

WIDTH, LABELS, BARS, TOP, ROW = 820, 290, 460, 52, 26
COLOURS = {"onceward": "#0b6e4f", "floor": "#c9ced6"}
RIVAL_COLOUR = "#6b7687"
TITLE = "Refund threads a second, 64 at once"


def bar(line: Line, index: int, most: float) -> str:
    label = f"{NAMES[line['peer']]}{' over HTTP' if line['variant'] == 'HTTP' else ''}, {STORES[line['store']]}"
    y, length = TOP + ROW * index, max(1.0, BARS * line["threads_per_s"] / most)
    weight = "bold" if line["peer"] == "onceward" else "normal"
    return (
        f'<g transform="translate({LABELS} {y})" font-weight="{weight}">'
        f'<text x="-10" y="14" text-anchor="end">{escape(label)}</text>'
        f'<rect width="{length:.1f}" height="18" fill="{COLOURS.get(line["peer"], RIVAL_COLOUR)}"/>'
        f'<text x="{length + 6:.1f}" y="14">{number(line["threads_per_s"])}</text></g>'
    )


def draw(results: Results) -> str:
    left_out = ("actions over HTTP", "one shared budget")
    lines = [line for line in configurations(results, 64) if line["variant"] not in left_out]
    height = TOP + ROW * len(lines) + 12
    title = TITLE if lines else f"{TITLE}: not measured"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img"'
        ' font-family="system-ui, sans-serif" font-size="13" fill="#1c2128">',
        f"<title>{title}</title>",
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
        f'<text x="16" y="30" font-size="16" font-weight="bold">{title}</text>',
        *(bar(line, index, lines[0]["threads_per_s"]) for index, line in enumerate(lines)),
        "</svg>\n",
    ]
    return "\n".join(parts)
