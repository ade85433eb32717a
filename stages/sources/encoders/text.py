"""Free text as TF-IDF of hashed words: a column for each frequent word, and shared ones for the others."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from hopstream.stages.compiling import compiled
from hopstream.stages.sources.encoders.hashing import word_hashes
from hopstream.stages.sources.encoders.interface import ColumnEncoder, Sample, State
from hopstream.stages.sources.encoders.values import folded_text, single_share
from hopstream.stages.sources.formats.tables.cells import is_text
from hopstream.stages.sources.formats.tables.table_part import Place

MOST_WORDS, FEWEST_BUCKETS, MOST_BUCKETS = 256, 8, 256
# For telling text from names, emails and codes: a word here ends only at a space or between items of a list.
WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}]{2}|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{4}|\pL[^\s,;|]*"
LEAST_WORDS = 2.5
# Phrases that are few and repeat, such as the names of departments, are categories.
MOST_PHRASES, LEAST_SINGLE_SHARE = 256, 0.2


class TextEncoder(ColumnEncoder):
    def accepts(self, sample: Sample) -> bool:
        cells = sample.cells
        if not (len(cells) and is_text(cells)):
            return False
        varied = single_share(cells) > LEAST_SINGLE_SHARE or len(cells.unique()) > MOST_PHRASES
        return varied and pc.mean(pc.count_substring_regex(cells[:2000], WORD)).as_py() >= LEAST_WORDS

    def substitute(self) -> str | None:
        return "skip" if self.file.text == "drop" else "text_model" if self.file.text_model else None

    def fit(self, sample: Sample) -> State:
        """`words` holds the frequent words' hashes in order. `weights` has one entry for each column."""
        hashes, rows = word_hashes(folded_text(sample.cells, self.anywhere))
        # Each word counts once in a cell. A hash has 48 bits, and a sample at most 2**15 cells.
        words, cells = np.unique(np.unique(hashes << 15 | rows) >> 15, return_counts=True)
        frequent = np.sort(np.argsort(-cells, kind="stable")[: min(MOST_WORDS, (cells > 1).sum())])
        buckets = int(np.clip(len(words) - len(frequent), FEWEST_BUCKETS, MOST_BUCKETS))
        shared = np.bincount(np.delete(words, frequent) % buckets, np.delete(cells, frequent), buckets)
        # A bucket that is nearly unused counts no more than the rarest frequent word.
        counts = np.concatenate([cells[frequent], np.maximum(shared, min(cells[frequent], default=1))])
        weights = 1 + np.log(np.maximum(1, len(sample.cells) / counts))
        return {"words": words[frequent].tolist(), "weights": weights.round(3).tolist()}

    def planned_state(self, sample: Sample) -> State:
        """Without the kernels, whose loading may itself exceed a budget that the plan is to refuse."""
        words = pc.utf8_split_whitespace(folded_text(sample.cells, self.anywhere)).flatten().unique()
        return {"words": [], "weights": [1] * min(FEWEST_BUCKETS + len(words), MOST_WORDS + MOST_BUCKETS)}

    def width(self, state: State) -> int:
        return len(state["weights"])

    def transform(self, cells: Any, state: State, place: Place) -> np.ndarray:
        out = np.zeros((len(cells), self.width(state)), np.float32)
        hashes, rows = word_hashes(folded_text(cells, place))
        _weigh(hashes, rows, np.array(state["words"], np.int64), np.array(state["weights"]), out)
        return out

    def summary(self, state: State) -> str:
        frequent = len(state["words"])
        return f"{frequent} frequent words, the others hashed into {self.width(state) - frequent}"


@compiled
def _weigh(
    hashes: np.ndarray, rows: np.ndarray, words: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with each column's weight times the root of its count, in rows of length 1."""
    for index in range(len(hashes)):
        column = np.searchsorted(words, hashes[index])
        if column == len(words) or words[column] != hashes[index]:
            column = len(words) + hashes[index] % (len(weights) - len(words))
        out[rows[index], column] += weights[column] ** 2
    for row in range(len(out)):
        total = 0.0
        for column in range(len(weights)):
            total += out[row, column]
        for column in range(len(weights)):
            if out[row, column]:
                out[row, column] = np.sqrt(out[row, column] / total)
