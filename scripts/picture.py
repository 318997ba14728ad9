"""Draws the README's picture: runs a real job on a pseudo-terminal and saves its screen. Usage: picture.py FILE.svg"""

import itertools
import sys
from html import escape
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from emulated_terminal import Terminal
from support import RANKPUMP, eventually

WORKER = """
import os, time
from tqdm import tqdm
rank = int(os.environ["RANK"])
print("loaded 7B parameters")
print("epoch 0: loss", "9e30" if rank == 2 else "2.31")
print("saved checkpoint")
for step in tqdm(range(100), "epoch 1", ncols=76, mininterval=0):
    time.sleep(60 if step == (64, 61, 37, 63)[rank] else 0.01)
"""
TYPED = "$ rankpump run -n 4 --fold python train.py"
COLUMNS, CELL_WIDTH, CELL_HEIGHT, MARGIN = 82, 9, 20, 14
COLOURS = {"default": "#d8dee9", "cyan": "#56b6c2", "brown": "#e5c07b", "green": "#98c379", "magenta": "#c678dd"}


def place(row, column, text, colour):
    """Each character at its own cell, so that any font lines up."""
    xs = " ".join(str(MARGIN + CELL_WIDTH * (column + offset)) for offset in range(len(text)))
    return f'<text x="{xs}" y="{MARGIN + CELL_HEIGHT * row + 15}" fill="{COLOURS[colour]}">{escape(text)}</text>'


with Terminal([*RANKPUMP, "run", "-n", "4", "--fold", sys.executable, "-c", WORKER], COLUMNS, TERM="xterm") as terminal:
    last_words = ("checkpoint", "64/100", "61/100", "37/100", "63/100")
    eventually(lambda: all(word in "".join(terminal.lines()) for word in last_words), terminal.lines)
    height, texts = len(terminal.lines()) + 1, [place(0, 0, TYPED, "default")]
    for row in range(height - 1):
        cells = [(column, terminal.screen.buffer[row][column]) for column in range(COLUMNS)]
        for (colour, is_blank), run in itertools.groupby(cells, lambda cell: (cell[1].fg, cell[1].data == " ")):
            columns, characters = zip(*run, strict=True)
            if not is_blank:
                texts.append(place(row + 1, columns[0], "".join(character.data for character in characters), colour))

size = f'width="{2 * MARGIN + COLUMNS * CELL_WIDTH}" height="{2 * MARGIN + height * CELL_HEIGHT}"'
font = 'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="15" xml:space="preserve"'
background = f'<rect {size} rx="8" fill="#1e2229"/>'
svg = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', background, *texts, "</svg>\n"]
Path(sys.argv[1]).write_text("\n".join(svg), "utf-8")
