"""Draws the steady state's table of docs/speed.md as docs/speed.svg: python -m benchmarks.chart."""

from benchmarks.runner import ROOT

_TITLE = "Rate over the quicker of tf.data and DALI"
_LEFT, _BARS, _ROW, _TOP = 130, 440, 22, 34


def ratios(page):
    """Return each workload's ratio, from the first table of the page."""
    rows = page[page.index("| workload |") :].partition("\n\n")[0].splitlines()
    head, _, *body = ([cell.strip() for cell in row.split("|")] for row in rows)
    return {row[1]: float(row[head.index("ratio")]) for row in body}


def chart(ratios):
    ratios = sorted(ratios.items(), key=lambda pair: -pair[1])
    unit, bottom = _BARS / ratios[0][1], _TOP + _ROW * len(ratios)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LEFT + _BARS + 60}" '
        f'height="{bottom + 26}" font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LEFT}" y="20" font-weight="bold">{_TITLE}</text>',
    ]
    for row, (name, ratio) in enumerate(ratios):
        y = _TOP + _ROW * row
        lines += [
            f'<text x="{_LEFT - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{ratio * unit:.0f}" height="17" fill="#3b7dbd"/>',
            f'<text x="{_LEFT + ratio * unit + 5:.0f}" y="{y + 13}">{ratio:.1f}&#215;</text>',
        ]
    peer = f"{_LEFT + unit:.0f}"
    lines += [
        f'<path d="M{peer} {_TOP - 4}V{bottom + 2}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{peer}" y="{bottom + 16}" text-anchor="middle">the peer</text>',
    ]
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    (ROOT / "docs/speed.svg").write_text(chart(ratios((ROOT / "docs/speed.md").read_text())))
