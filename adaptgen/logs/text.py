"""A text file as a table. pandas parses it a few megabytes at a time, and each row keeps its line number."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import numpy as np

from adaptgen.errors import AdaptgenError, Place
from adaptgen.logs.layout import COMMENT, SPACED_STAMP, SPACES, find_layout, split
from adaptgen.logs.numerals import Numerals, evident_mark
from adaptgen.logs.table import COLUMNS, LINE_LENGTH, LINES_ABOVE_DATA, Block, Cells, Integers, Table

_BLOCK = 1 << 21  # characters
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_COMMENT_LINE = re.compile(rf"\n{COMMENT}[^\n]*")
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t])"[^"]*$')
_TOTAL = re.compile(r"\W*(?:grand )?(?:totals?|sum)\b", re.IGNORECASE)
_SPARE = 2  # columns read past the header's last, to notice rows that are too long
_FORMATS = "save it as CSV in UTF-8, or as .npz or .mat"


class TextTable(Table):
    row_word = "line"

    def __init__(self, path: str, wanted: set[str]) -> None:
        from charset_normalizer import from_bytes

        self.label = path
        with open(path, "rb") as file:
            head = file.read(1 << 16)
            if file.read(1):
                # A line's end, rounded to an even length, is between two characters in every encoding.
                head = head[: (head.rfind(b"\n") + 1) // 2 * 2] or head
        # Tables of numbers look like noise to the library's scores for prose, so only valid decoding is to count.
        best = from_bytes(
            head, steps=1, chunk_size=1, threshold=100.0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
        ).best()
        if best is None or re.match(r".?\x00|.{0,64}[\x01-\x08]", str(best), re.DOTALL):
            raise self.error("this is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark", _FORMATS)
        self.encoding = best.encoding
        lines = self._head()
        if not any(line.strip() for line in lines):
            raise self.error("the file is empty", "check that the log was saved")
        layout = find_layout(lines, wanted)
        if layout is None or layout.start > LINES_ABOVE_DATA:
            if len(lines) > LINES_ABOVE_DATA:
                cause = f"there is no row of numbers in the first {LINES_ABOVE_DATA:,} lines, which is the limit"
                raise self.error(cause, "remove the lines above the header")
            raise self.error(
                "there is no usable row: no line holds numbers",
                "a log has rows of numbers, with commas, semicolons, tabs, bars or spaces between them",
            )
        self.layout, self.names, self.units = layout, layout.names, layout.units
        if len(self.names) > COLUMNS:
            raise self.error(
                f"there are {len(self.names):,} columns, and the limit is {COLUMNS:,}", "save one sample in each row"
            )

    def error(self, cause: str, remedy: str = "", line: int | None = None) -> AdaptgenError:
        return super().error(cause, remedy) if line is None else AdaptgenError(cause, remedy, Place(self.label, line))

    def first_cell(self, column: int) -> str:
        return next(filter(None, self._sample(column)), "")

    def _sample(self, column: int) -> list[str]:
        return [cells[column] for cells in self.layout.sample if column < len(cells)]

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        try:
            with open(self.label, encoding=self.encoding, errors="replace") as file:
                yield file
        except OSError as error:
            raise AdaptgenError(f"cannot read {self.label}: {error.strerror}") from error

    def _head(self) -> list[str]:
        """Enough lines to reach past any that may stand above the data. Wide logs stop early."""
        lines: list[str] = []
        size = 0
        with self._opened() as file:
            while len(lines) < LINES_ABOVE_DATA + 100 and (size < _BLOCK // 2 or len(lines) < 30):
                if not (line := file.readline(LINE_LENGTH + 1)):
                    break
                self._require_short_lines(line, len(lines) + 1)
                lines.append(_cleaned(line).rstrip("\n"))
                size += len(line)
        # A quoted cell may span lines, as a name above its unit does. Its row moves to the last of them.
        for at, line in enumerate(lines):
            if line.count('"') % 2 and _OPEN_QUOTE.search(line) and not re.match(COMMENT, line):
                end = next((end for end in range(at + 1, min(at + 9, len(lines))) if '"' in lines[end]), at)
                if end > at and re.match(r'[^"]*"(?:[,;\t]|$)', lines[end]):
                    lines[at : end + 1] = [""] * (end - at) + [" ".join(lines[at : end + 1])]
        return lines

    def _require_short_lines(self, text: str, line: int) -> None:
        at = 0
        while len(text) - at > LINE_LENGTH:
            if (end := text.rfind("\n", at, at + LINE_LENGTH + 1)) < 0:
                cause = f"the line is longer than the limit of {LINE_LENGTH:,} characters"
                raise self.error(cause, "save one sample in each row", line + text.count("\n", 0, at))
            at = end + 1

    def blocks(self, numbers: Sequence[int], times: Sequence[int]) -> Iterator[Block]:
        numerals = self._numerals([*numbers, *times])
        # Text keeps the digits of a time that float64 would round, and Clock reads all that is not a plain number.
        exact = [at for at in times if any(re.fullmatch(r"\d{7}[\d.,]{11,}|\d{16,}", c) for c in self._sample(at))]
        line = self.layout.start + 1
        with self._opened() as file:
            for _ in range(self.layout.start):
                file.readline()
            while text := self._more(file, line):
                parsed = self._parsed(text, [*numbers, *times], exact, numerals.decimal)
                if parsed is None:
                    # The block may have ended inside a quoted cell.
                    for _ in range(1000):
                        text += (more := file.readline(LINE_LENGTH))
                        if more.count('"') % 2:
                            break
                    parsed = self._parsed(text, [*numbers, *times], exact, numerals.decimal)
                text = text if text.endswith("\n") else text + "\n"
                if parsed is None:
                    opened = int(self._starts(text, line)[-1])
                    raise self.error("a quote opens and never closes", "close it or remove it", opened)
                count = text.count("\n")
                whole = len(parsed[len(self.names)]) == count
                lines = np.arange(line, line + count) if whole else self._starts(text, line)
                if len(lines) != len(parsed[len(self.names)]):
                    raise self.error("the quotes from here on do not pair up", "remove stray quotes", line)
                yield self._block(parsed, text, line, lines, numbers, times, numerals)
                line += count

    def _numerals(self, used: list[int]) -> Numerals:
        numerals = Numerals(self)
        for column in used:
            numerals.learn(column, self._sample(column))
        # Other columns have a say only where the used ones leave the decimal mark open.
        if numerals.decimal == "." and not any("." in cell for column in used for cell in self._sample(column)):
            numerals.decimal = evident_mark(cell for cells in self.layout.sample[:100] for cell in cells) or "."
        return numerals

    def _more(self, file: TextIO, line: int) -> str:
        text = file.read(_BLOCK) + file.readline(LINE_LENGTH + 1)
        self._require_short_lines(text, line)
        text = _cleaned(text)
        if self.layout.comments and any(mark in text for mark in "#%/`"):
            text = _COMMENT_LINE.sub("\n", "\n" + text)[1:] or "\n"
            if " #" in text:
                text = re.sub(r"(?<=\d) +#[^\n\",;\t|]*$", "", text, flags=re.MULTILINE)
        return SPACED_STAMP.sub(r'"\1"', text) if self.layout.joins_stamps else text

    def _parsed(self, text: str, used: list[int], exact: list[int], decimal: str) -> dict[int, Cells] | None:
        """The used and the spare columns, with a row for every line. None if a quote stays open."""
        import pandas as pd

        separator, width = self.layout.separator, len(self.names)
        columns = sorted({*used, *range(width - (separator == SPACES), width + _SPARE)})
        # With a first row as wide as the header, pandas never takes a long row's first cells for an index.
        header = separator.join(map(str, range(width + _SPARE))) + "\n"
        try:
            frame = pd.read_csv(
                io.BytesIO((header + text).encode()),
                sep=r"\s+" if separator == SPACES else separator,
                decimal=decimal,
                usecols=columns,
                index_col=False,
                dtype={str(column): object for column in exact} or None,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
        except pd.errors.ParserError:
            return None
        return {column: _cells(frame[str(column)]) for column in columns}

    def _starts(self, text: str, line: int) -> Integers:
        """The line on which each row starts, when quoted cells span lines."""
        separator = self.layout.separator
        text = text.replace("\t", " ") if separator == SPACES else text
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        starts = [line]
        try:
            for _ in reader:
                starts.append(line + reader.line_num)
        except csv.Error:
            return np.array(starts)
        return np.array(starts[:-1])

    def _block(
        self,
        parsed: dict[int, Cells],
        text: str,
        line: int,
        lines: Integers,
        numbers: Sequence[int],
        times: Sequence[int],
        numerals: Numerals,
    ) -> Block:
        import pandas as pd

        separator, width = self.layout.separator, len(self.names)
        values = {column: numerals.floats(column, parsed[column], lines) for column in numbers}
        long = np.any([pd.notna(parsed[column]) for column in range(width, width + _SPARE)], axis=0)
        # Between spaces, an empty cell leaves no trace, and the cells after it move left.
        short = pd.isna(parsed[width - 1]) if separator == SPACES else np.zeros_like(long)
        empty = np.ones_like(long)
        for missing in map(pd.isna, values.values() or (parsed[column] for column in times)):
            empty &= missing
        total = np.zeros_like(long)
        filled = text.rstrip("\n,;\t ")
        if _TOTAL.match(filled, filled.rfind("\n") + 1) and not _TOTAL.match(self.first_cell(0)):
            total = lines == line + filled.count("\n")
        keep = np.ones(len(lines), bool)
        suspects = np.flatnonzero(long | short | empty | total).tolist()
        source = text.split("\n") if suspects else []
        for row in suspects:
            cells = split(source[lines[row] - line], separator)
            if not any(cells):
                keep[row] = False
            elif empty[row] and cells[:width] != self.names and set(cells) >= set(self.names) > {self.names[0]}:
                cause = "the header comes again, with the columns in another order"
                raise self.error(cause, "split the log here", int(lines[row]))
            elif long[row] and any(np.isfinite(column[row]) for column in values.values()):
                hint = "; decimal commas need semicolons or tabs between the cells" if separator == "," else ""
                raise self.error(
                    f"the row has {len(cells)} cells for {width} columns, so it is unclear which cell belongs to which",
                    f"name every column, and put quotes around text that holds the separator{hint}",
                    int(lines[row]),
                )
            elif total[row] or (short[row] and len(cells) < width):
                for column in numbers:
                    values[column] = np.require(values[column], requirements="W")
                    values[column][row] = np.nan
        rows = slice(None) if keep.all() else keep
        stamps = {column: parsed[column][rows] for column in times}
        return Block(lines[rows], {column: values[column][rows] for column in numbers}, stamps, numerals.decimal)


def _cleaned(text: str) -> str:
    """Without byte-order marks, or the padding that a logger leaves when it loses power."""
    return text.replace("\ufeff", "").replace("\0", " ").replace("\x1a", " ")


def _cells(column: Any) -> Cells:
    cells = column.to_numpy()
    # pandas takes true and false for values, and here they are words like any other.
    if cells.dtype.kind == "b" or (column.dtype == object and any(isinstance(cell, bool) for cell in cells)):
        return np.full(len(cells), np.nan)
    return cells
