"""Draws the ratios in docs/speed.md as docs/speed.svg: python -m benchmarks.chart."""

import math

from benchmarks.runner import ROOT

# The heading of each table in the page, and its title in the chart.
_SECTIONS = {
    "Whole pipelines": "Whole pipelines: feedline's rate over the quickest other loader's",
    "The steady state": "Single workloads: the same ratio",
}
# What a reader who has not seen the page needs. Any other workload goes by its own name.
_LABELS = {
    "arrayrecord_jpeg": "JPEGs from ArrayRecord",
    "arrayrecord_tabular": "Click log from ArrayRecord",
    "audio": "Audio clips from WAV",
    "audio_flac": "Audio clips from FLAC",
    "audio_lists": "Audio clips from integer lists",
    "buckets": "Tokens, bucketed",
    "coco": "COCO with instance masks",
    "droid": "DROID robot episodes",
    "episodes": "Windows of robot episodes",
    "frames": "Video clips from JPEG frames",
    "jpeg": "JPEGs, cropped and resized",
    "messages_nested": "Nested protobuf messages",
    "messages_ranking": "Ranking lists",
    "mnist": "MNIST",
    "modern": "ImageNet, RandAugment and Mixup",
    "mp4": "Video clips from MP4",
    "multicrop": "DINO's ten views",
    "oxe": "Open X-Embodiment mixture",
    "packing": "Tokens, packed",
    "patches": "Small patches",
    "rows": "A Pillow function on each picture",
    "segmentation": "Raw scans with masks",
    "segments": "Sequences, in segments",
    "sequences": "Sequences, padded",
    "stored": "Cached pictures (the peer decodes)",
    "stored_peer_caches": "Cached pictures (both cache)",
    "tabular": "Click log",
    "tabular_gz": "Click log, GZIP",
    "tabular_gz_first": "Click log, GZIP, first epoch",
    "text": "Text, later epochs (tokens cached)",
    "text_first": "Text, first epoch",
    "text_first_rows": "Text, first epoch, a row at a time",
    "tokens": "Tokens, padded",
    "video": "Video with boxes",
    "write": "Writing records",
}
_PEERS = {"tf_data /s": "tf.data", "dali /s": "DALI"}
_WIDTH, _EVEN, _BARS, _ROW = 780, 320, 340, 19  # _EVEN is where a ratio of 1 lies.


def ratios(page):
    """Return each section's rows of workload, ratio and peer, from its first table."""
    return {
        heading: [
            (row["workload"], _number(row["ratio"]), _peer(row)) for row in _table(page, heading)
        ]
        for heading in _SECTIONS
    }


def _table(page, heading):
    section = page[page.index(f"## {heading}\n") :]
    lines = section[section.index("| workload |") :].partition("\n\n")[0].splitlines()
    head, _, *body = ([cell.strip(" *") for cell in line.split("|")] for line in lines)
    return [dict(zip(head, row, strict=True)) for row in body]


def _number(cell):
    return float(cell.replace(",", "") or 0)


def _peer(row):
    return row.get("peer") or _PEERS[max(_PEERS, key=lambda rate: _number(row.get(rate, "")))]


def chart(sections):
    """Return bars from a ratio of 1, on a log scale: a linear one hides all but the longest."""
    most = max(ratio for rows in sections.values() for _, ratio, _ in rows)
    doubling, lines, y = _BARS / math.log2(most), [], 0
    for heading, rows in sections.items():
        lines.append(f'<text x="10" y="{y + 22}" font-weight="bold">{_SECTIONS[heading]}</text>')
        top, y = y + 32, y + 32 + _ROW * len(rows)
        for power in range(int(math.log2(most)) + 1):
            x = f"{_EVEN + power * doubling:.0f}"
            lines += [
                f'<path d="M{x} {top - 2}V{y}" stroke="{"#e4e4e4" if power else "#222"}"/>',
                f'<text x="{x}" y="{y + 14}" text-anchor="middle">{2**power}&#215;</text>',
            ]
        for place, row in enumerate(sorted(rows, key=lambda row: -row[1])):
            lines += _bar(*row, top + _ROW * place, doubling)
        y += 24
    frame = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    return "\n".join([*frame, *lines, "</svg>\n"])


def _bar(workload, ratio, peer, y, doubling):
    left, right = sorted([_EVEN, _EVEN + math.log2(ratio) * doubling])
    colour = "#3b7dbd" if ratio >= 1 else "#c8553d"
    return [
        f'<text x="10" y="{y + 12}">{_LABELS.get(workload, workload)}</text>',
        f'<rect x="{left:.0f}" y="{y}" width="{right - left:.0f}" height="15" fill="{colour}"/>',
        f'<text x="{right + 5:.0f}" y="{y + 12}">{ratio:.1f}&#215; {peer}</text>',
    ]


if __name__ == "__main__":
    (ROOT / "docs/speed.svg").write_text(chart(ratios((ROOT / "docs/speed.md").read_text())))
