"""Draws the peers' table as an SVG. It has no background, and its colours show on both light and dark pages."""

from itertools import groupby

from benchmarks.peers import CPU, DELIVERED, P99
from benchmarks.report import cell

WIDTH, TOP, LINE, GAP = 860, 40, 20, 16
NAMES_END, BAR = 215, 215
PANELS = [(225, CPU, "CPU per delivered token", "µs"), (530, P99, "Delay, 99th percentile", "ms")]
INK, OURS, THEIRS = "#768390", "#2f81f7", "#8c959f"


def _text(x, y, words, more=""):
    return f'<text x="{x:.0f}" y="{y}" {more}>{words}</text>'


def _bar(left, y, share, label, ours):
    length = max(1.5, BAR * share)
    fill = f'fill="{OURS}"' if ours else f'fill="{THEIRS}" fill-opacity="0.6"'
    return [
        f'<rect x="{left}" y="{y - 11}" width="{length:.1f}" height="13" rx="2" {fill}/>',
        _text(left + length + 6, y, label, f'fill="{OURS}" font-weight="600"' if ours else ""),
    ]


def _workload(rows, top):
    parts = [
        f'<path d="M0 {top}H{WIDTH}" stroke="{THEIRS}" stroke-opacity="0.35"/>',
        _text(0, top + LINE, rows[0]["Workload"], 'font-weight="600"'),
        _text(0, top + 2 * LINE, f"{rows[0]['Viewers']:,} viewers"),
    ]
    # One system that is swamped would otherwise flatten the others' bars.
    kept_up = [row for row in rows if row[DELIVERED] == "all"]
    for number, row in enumerate(rows, 1):
        y, ours = top + number * LINE, row["System"] == "tokentee"
        parts.append(_text(NAMES_END, y, row["System"], 'text-anchor="end"'))
        for left, column, _, unit in PANELS:
            if column == P99 and row not in kept_up:
                parts.append(_text(left, y, "fell behind", 'font-style="italic"'))
            else:
                longest = max(other[column] for other in (kept_up if column == P99 else rows))
                parts += _bar(left, y, row[column] / (longest or 1), f"{cell(row[column])} {unit}", ours)
    return parts


def draw(rows):
    parts, top = [_text(left, TOP - 14, title, 'font-weight="600"') for left, _, title, _ in PANELS], TOP
    for _, group in groupby(rows, lambda row: row["Workload"]):
        group = list(group)
        parts += _workload(group, top)
        top += max(2, len(group)) * LINE + GAP
    parts.append(_text(0, top + 12, "Shorter is better. Each group of bars has its own linear scale."))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {top + 24}" width="{WIDTH}" role="img" '
        f'font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">'
    )
    return "\n".join([head, "<title>CPU per token and delay of tokentee and its peers</title>", *parts, "</svg>\n"])
