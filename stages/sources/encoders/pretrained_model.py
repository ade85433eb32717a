"""Runs a sentence-transformers model whose files have been checked. Importing this loads torch."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer

from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.machine.torch_device import device_for, using_card

GPU_BATCH_FACTOR = 8


class TextModel:
    def __init__(self, folder: Path, max_tokens: int, batch_tokens: int, runtime: Runtime) -> None:
        self._runtime = runtime
        self._device = device_for(runtime)
        self.device, self._on_gpu = str(self._device), self._device.type == "cuda"
        self._batch_tokens = batch_tokens * (GPU_BATCH_FACTOR if self._on_gpu else 1)
        self._model = _load(folder)
        self._model.max_seq_length = min(self._model.max_seq_length or max_tokens, max_tokens)
        self.embed(["text"], workers=1)  # the tokenizer's first call changes it, which threads may not share

    def embed(self, texts: list[str], workers: int) -> np.ndarray:
        """torch's own threads would change the rounding, so each batch runs on one, and several at once."""
        order = sorted(range(len(texts)), key=lambda index: -len(texts[index].encode()))
        batches = self._batches([texts[index] for index in order])
        threads = torch.get_num_threads()
        pool = ThreadPoolExecutor(1 if self._on_gpu else workers)
        try:
            with self._gpu_limits() if self._on_gpu else nullcontext():
                return np.concatenate(list(pool.map(self._encode, batches)))[np.argsort(order)]
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)

    def _batches(self, longest_first: list[str]) -> Iterator[list[str]]:
        start = 0
        while start < len(longest_first):
            # A token is at least a byte long, but for the few that the tokenizer adds.
            tokens = min(len(longest_first[start].encode()) + 4, self._model.max_seq_length)
            stop = start + self._batch_tokens // tokens
            yield longest_first[start:stop]
            start = stop

    def _encode(self, texts: list[str]) -> np.ndarray:
        torch.set_num_threads(1)  # each thread has its own setting
        with torch.cuda.device(self._device) if self._on_gpu else nullcontext():  # and its own current card
            return self._model.encode(
                texts, batch_size=len(texts), show_progress_bar=False, device=self.device
            )

    @contextmanager
    def _gpu_limits(self) -> Iterator[None]:
        try:
            with using_card(self._device, self._runtime.device_memory):
                yield
        except RuntimeError as error:
            raise InputError(
                f"The text model failed on {self.device}: {str(error).splitlines()[0]} Free the card, raise "
                "resources.device_memory, or set resources.device=cpu."
            ) from None


def _load(folder: Path) -> SentenceTransformer:
    shows_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        with torch.random.fork_rng([]):
            return SentenceTransformer(
                str(folder),
                device="cpu",
                local_files_only=True,
                trust_remote_code=False,
                model_kwargs={"use_safetensors": True, "dtype": torch.float32},
            )
    except (OSError, ValueError, TypeError, RuntimeError, ImportError) as error:
        raise InputError(
            f"sentence-transformers cannot load {folder}: {' '.join(str(error).split())[:300]} "
            "Set the features' `text_model` to another model."
        ) from None
    finally:
        if shows_bars:
            transformers.logging.enable_progress_bar()
