"""Split a listing into rows, where a stray quotation mark must not swallow the rows below it."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator

from cllight.errors import require

Row = tuple[int, list[str]]  # its line, and its cells


def read_rows(text: str, delimiter: str, is_image: Callable[[str], bool]) -> Iterator[Row]:
    """Those that are not blank. A stray quotation mark stays in its cell, as text."""
    lines = [*io.StringIO(text, newline=""), "\n", "\n"]  # only a quotation that is never closed takes in the last
    start = 0
    while start < len(lines) - 2:
        following = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(following, delimiter=delimiter, skipinitialspace=True)
        try:
            cells = next(reader)
            end = start + reader.line_num
        except csv.Error:  # the cell has outgrown the reader's limit
            end = len(lines)
        if end == len(lines) or (end > start + 1 and _are_rows(lines[start:end], start + 1, delimiter, is_image)):
            cells, end = _cells_of_line(lines[start], delimiter), start + 1
        if any(cells := [cell.strip() for cell in cells]):
            yield start + 1, cells
        start = end


def _cells_of_line(line: str, delimiter: str) -> list[str]:
    *cells, last = next(csv.reader([line.rstrip("\r\n") + "\n"], delimiter=delimiter, skipinitialspace=True)) or [""]
    is_open = last.endswith("\n")
    return [*cells, *(f'"{last}'.split(delimiter) if is_open else [last])]


def _are_rows(lines: list[str], number: int, delimiter: str, is_image: Callable[[str], bool]) -> bool:
    """Whether the lines that quotation marks join each list an image of their own, as between two ditto marks."""
    rows = [cells for line in lines if len(cells := _cells_of_line(line, delimiter)) > 1]
    images = [(column, len(cells)) for cells in rows for column, cell in enumerate(cells) if is_image(cell.strip())]
    if len(set(images)) < len(images):
        return True
    require(
        max(Counter(column for column, _ in images).values(), default=0) < 2,
        f"the quotation marks on lines {number} and {number + len(lines) - 1} make one cell of what may be several "
        "rows; remove them, or if it is one cell, its line breaks",
    )
    return False
