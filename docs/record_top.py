"""Redraws top.svg from a real run. Needs verbsim, perftest and tmux on the path.

Usage: verbsim run --quiet --hosts 4 -- python3 docs/record_top.py > docs/top.svg
"""

import html
import re
import subprocess
import tempfile
import time
from contextlib import ExitStack

COLUMNS, ROWS = 104, 26
CELL_WIDTH, CELL_HEIGHT, MARGIN = 8.4, 18, 12
BACKGROUND, TEXT, RED = "#16181d", "#d7dae0", "#ff7b72"

# The server's node, the client's node, and the command of both.
TRANSFERS = [
    ("node0", "node1", "ib_write_bw -F -s 65536 --run_infinitely -p 18601"),
    ("node2", "node3", "ibv_rc_pingpong -e -n 1000000000 -p 18602"),
    ("node0", "node3", "ibv_ud_pingpong -e -n 1000000000 -p 18603"),
]


def capture() -> list[str]:
    """The lines of a terminal that runs `verbsim top`, with their colour codes."""
    with ExitStack() as stack:
        for server, client, command in TRANSFERS:
            for node, rest in [(server, []), (client, [server])]:
                words = ["verbsim", "run", "--node", node, "--", *command.split(), *rest]
                process = stack.enter_context(subprocess.Popen(words, stdout=subprocess.DEVNULL))
                stack.callback(process.kill)
                time.sleep(1)
        tmux = ["tmux", "-S", stack.enter_context(tempfile.TemporaryDirectory()) + "/socket"]
        size = ["-x", str(COLUMNS), "-y", str(ROWS)]
        subprocess.run([*tmux, "new-session", "-d", *size, "verbsim top"], check=True)
        stack.callback(subprocess.run, [*tmux, "kill-server"], check=True)
        time.sleep(4)
        screen = subprocess.check_output([*tmux, "capture-pane", "-p", "-e"], text=True)
        return screen.rstrip().splitlines()


def draw(lines: list[str]) -> str:
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, len(lines) * CELL_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height}"'
        ' font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="14">',
        f'<rect width="100%" height="100%" rx="6" fill="{BACKGROUND}"/>',
    ]
    for row, line in enumerate(lines):
        codes = set(";".join(re.findall(r"\x1b\[([\d;]*)m", line)).split(";"))
        text, top = re.sub(r"\x1b\[[\d;]*m", "", line).rstrip(), MARGIN + row * CELL_HEIGHT
        if "7" in codes:
            bar = f'width="{COLUMNS * CELL_WIDTH:.0f}" height="{CELL_HEIGHT}"'
            parts.append(f'<rect x="{MARGIN}" y="{top}" {bar} fill="{TEXT}"/>')
        colour = BACKGROUND if "7" in codes else RED if "31" in codes else TEXT
        weight = ' font-weight="bold"' if "1" in codes else ""
        if text:
            shown = html.escape(text).replace(" ", "\N{NO-BREAK SPACE}")
            parts.append(
                f'<text x="{MARGIN}" y="{top + 14}" fill="{colour}"{weight}>{shown}</text>'
            )
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(draw(capture()))
