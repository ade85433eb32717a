"""Text as the embedding of the sentence-transformers model that `source.features.text_model` names."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyarrow.compute as pc

from hopstream.stages.sources.encoders import pretrained_files as files
from hopstream.stages.sources.encoders.interface import ColumnEncoder, Sample, State
from hopstream.stages.sources.encoders.pretrained_files import SETTING, ModelSize
from hopstream.stages.sources.formats.tables.cells import as_text
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.storage.errors import InputError
from hopstream.storage.machine.libraries import MIB, Libraries, text_model_libraries
from hopstream.storage.machine.runtime import Runtime

# These bound a batch's memory. They are fixed, because another batching would round differently.
MAX_TOKENS, BATCH_TOKENS = 512, 2048
MAX_CHARACTERS = 16 * MAX_TOKENS
# Measured peaks, with a margin: for each token and hidden unit, and for each byte of the vocabulary's file.
ACTIVATION_BYTES, TOKENIZER_BYTES = 112, 48
# What a plan assumes of a model that is still to be downloaded: that of all-MiniLM-L6-v2.
ASSUMED_SIZE = ModelSize(width=384, hidden=384, weight_bytes=87 * MIB, vocabulary_bytes=MIB // 2)

# Columns share a model, which is freed with the last of their encoders.
_loaded: WeakValueDictionary[tuple[str, str], Any] = WeakValueDictionary()


class PretrainedEncoder(ColumnEncoder):
    costly = True

    def fit(self, sample: Sample) -> State:
        model = self._setting()
        local = files.as_folder(model)
        folder = local or files.fetch(model)
        return {
            "model": str(local or model),
            "revision": None if local else folder.name,
            "size": files.checked_size(folder)._asdict(),
            "digest": files.digest(folder),
            "templates": True,
        }

    def planned_state(self, sample: Sample) -> State:
        model = self._setting()
        folder = files.as_folder(model) or files.cached(model)
        return {"model": model, "size": (files.checked_size(folder) if folder else ASSUMED_SIZE)._asdict()}

    def width(self, state: State) -> int:
        return state["size"]["width"]

    def summary(self, state: State) -> str:
        return f"embedded by {state['model']}"

    def libraries(self) -> Libraries:
        _require_extra()
        return text_model_libraries()

    def memory(self, state: State) -> int:
        size = ModelSize(**state["size"])
        return size.weight_bytes + TOKENIZER_BYTES * size.vocabulary_bytes + _batch_bytes(state)

    def load(self, state: State, runtime: Runtime) -> None:
        spare = runtime.working_memory(libraries=self.libraries()) - self.memory(state)
        self._workers = max(1, min(runtime.threads, 1 + spare // 2 // _batch_bytes(state)))
        folder = self._folder_of(state)
        from hopstream.stages.sources.encoders.pretrained_model import TextModel

        key = state["digest"], runtime.device
        self._model = _loaded[key] = _loaded.get(key) or TextModel(folder, MAX_TOKENS, BATCH_TOKENS, runtime)

    def transform(self, cells: Any, state: State, place: Place) -> np.ndarray:
        texts = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(as_text(cells, place)), 0, MAX_CHARACTERS)
        filled = pc.not_equal(texts, "")
        distinct = texts.filter(filled).dictionary_encode()
        rows = np.zeros((len(cells), self.width(state)), np.float32)
        if len(distinct):
            embedded = self._model.embed(distinct.dictionary.to_pylist(), self._workers)
            rows[filled.to_numpy(zero_copy_only=False)] = embedded[distinct.indices.to_numpy()]
        return rows

    def _setting(self) -> str:
        _require_extra()
        if not self.file.text_model:
            raise InputError(f"Column {self.name!r} is to be embedded by a model. Set {SETTING}.")
        return self.file.text_model

    def _folder_of(self, state: State) -> Path:
        """The saved model, or a copy that the setting names."""
        model = self.file.text_model or state["model"]
        folder = files.as_folder(model) or files.fetch(
            model, state["revision"] if model == state["model"] else None
        )
        if files.digest(folder, "templates" in state) != state["digest"]:
            raise InputError(
                f"The files of {model} are not those of {state['model']} that column {self.name!r} was first "
                f"embedded with. Set {SETTING} to a copy of those, or train again."
            )
        return folder


def _batch_bytes(state: State) -> int:
    return BATCH_TOKENS * state["size"]["hidden"] * ACTIVATION_BYTES


def _require_extra() -> None:
    if not find_spec("sentence_transformers"):
        raise InputError(
            "`text_model` needs sentence-transformers. Install hopstream with its `text` extra "
            "(pip install 'hopstream[text]'), or leave the setting out to encode text as hashed words."
        )
