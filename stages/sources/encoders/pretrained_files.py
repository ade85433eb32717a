"""Finds a sentence-transformers model's files, and reads what they say without loading the model."""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hopstream.stages.dataset import file_identity
from hopstream.storage.errors import InputError

SETTING = "the features' `text_model`"
# Settings, vocabularies, chat templates and weights: no Python and no pickles.
SUFFIXES = (".json", ".txt", ".model", ".codes", ".jinja", ".safetensors")
OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]
STANDARD_MODULE = re.compile(r"sentence_transformers\.[\w.]+\.(Transformer|Pooling|Dense|Normalize)")
# With these, the libraries import code, or load files other than those that were checked.
FOREIGN_KEYS = {
    *("auto_map", "quantization_config", "transformers_weights", "base_model_name_or_path"),
    *("tokenizer_name_or_path", "model_args", "model_kwargs", "config_args", "config_kwargs"),
}
# Any other is fetched from the Hub as code.
BUILT_IN_KERNELS = (None, "eager", "sdpa")
# sentence-transformers takes a bare name for one of its own, except those of the Hub's first models. Its list
# of them cannot be imported without torch.
UNPREFIXED = re.compile(
    r"albert-\w+-v[12]|(distil)?bert-(base|large)-(chinese|(german-(dbmdz-)?|multilingual-)?(un)?cased(-[\w-]+)?)"
    r"|(camembert|distilroberta|roberta|xlm-roberta)-(base|large)(-openai-detector|-finetuned-conll[\w-]+)?"
    r"|roberta-large-mnli|(distil)?gpt2(-\w+)?|openai-gpt|ctrl|t5-\w+|transfo-xl-wt103|xlm-[cm]lm-[\w-]+"
    r"|xlnet-\w+-cased",
    re.IGNORECASE,
)


class ModelSize(NamedTuple):
    width: int  # of an embedding
    hidden: int
    weight_bytes: int  # while they are loaded as float32
    vocabulary_bytes: int  # on disk


def as_folder(model: str) -> Path | None:
    """None for what may be a name on Hugging Face."""
    if (folder := Path(model).expanduser()).is_dir():
        return folder.resolve()
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model):
        raise InputError(f"The text model {model} is not a folder. Set {SETTING} to where it is now.")
    return None


def setting_identity(model: str) -> Any:
    """For a recipe: a model's name, or the sizes and times of a folder's files."""
    return [file_identity(path) for path in _files(folder)] if (folder := as_folder(model)) else model


def fetch(name: str, revision: str | None = None) -> Path:
    """The model's folder in Hugging Face's cache, which is named by its revision."""
    if revision and (folder := cached(name, revision)):
        return folder
    try:
        return _snapshot(name, revision, local_files_only=False)
    except Exception as error:  # the client lets through those of its HTTP library
        reason = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        raise InputError(
            f"The text model {name!r} is not a folder, and could not be fetched from Hugging Face: {reason}. "
            f"Check its name and the network, or set {SETTING} to a folder that holds the model."
        ) from None


def cached(name: str, revision: str | None = None) -> Path | None:
    """As `fetch`, without the network. An interrupted download does not count."""
    try:
        folder = _snapshot(name, revision, local_files_only=True)
        checked_size(folder)
    except (OSError, ValueError, InputError):  # the Hub refuses a malformed name with a ValueError
        return None
    return folder


def _snapshot(name: str, revision: str | None, local_files_only: bool) -> Path:
    from huggingface_hub import snapshot_download

    folder = snapshot_download(
        name if "/" in name or UNPREFIXED.fullmatch(name) else f"sentence-transformers/{name}",
        revision=revision,
        allow_patterns=[f"*{suffix}" for suffix in SUFFIXES],
        ignore_patterns=OTHER_RUNTIMES,
        local_files_only=local_files_only,
    )
    return Path(folder)


def digest(folder: Path, templates: bool = True) -> str:
    """The digests of version 0.2.0 are without `templates`."""
    total = hashlib.sha256()
    for path in (path for path in _files(folder) if templates or path.suffix != ".jinja"):
        with path.open("rb") as file:
            total.update(path.relative_to(folder).as_posix().encode())
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def checked_size(folder: Path) -> ModelSize:
    """Refuses a model that is incomplete, or that could run code of its own choosing."""
    from safetensors import SafetensorError

    try:
        _refuse_code(folder)
        return _size(folder)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        raise InputError(
            f"{folder} is not a complete sentence-transformers model ({type(error).__name__}: {error}). "
            f"Set {SETTING} to a model's name, or to a folder written by SentenceTransformer.save."
        ) from None


def _modules(folder: Path) -> Iterator[tuple[str, Path]]:
    """Each module's kind and folder. The library pools a plain transformers model by the mean."""
    if not (listing := folder / "modules.json").exists():
        yield "Transformer", folder
        return
    for module in _json(listing):
        if not (standard := STANDARD_MODULE.fullmatch(module["type"])):
            raise _refusal(listing, f"names the Python class {module['type']!r}")
        if Path(module["path"]).is_absolute() or ".." in Path(module["path"]).parts:
            raise _refusal(listing, f"points outside the model, to {module['path']!r}")
        yield standard[1], folder / module["path"]


def _files(folder: Path) -> list[Path]:
    """Those that decide the embeddings, without such extras as a trainer's checkpoints."""
    checked_size(folder)
    places = {folder, *(place for _, place in _modules(folder))}
    return sorted(path for place in places for path in place.glob("*") if path.suffix in SUFFIXES)


def _refuse_code(folder: Path) -> None:
    modules = list(_modules(folder))
    for path in {path for _, place in [("", folder), *modules] for path in place.glob("*config*.json")}:
        for key, value in _entries(_json(path)):
            if _is_foreign(key, value):
                raise _refusal(path, f"sets `{key}`, which can load code or other files")
    for kind, place in modules:
        if kind in ("Transformer", "Dense") and not _weights(kind, place):
            raise InputError(
                f"{place} has no model.safetensors. Pickled weights, such as pytorch_model.bin, can run code "
                f"and are not loaded. Set {SETTING} to a model with safetensors weights."
            )


def _is_foreign(key: str, value: Any) -> bool:
    if key.endswith("_implementation"):
        return value not in BUILT_IN_KERNELS
    if key == "activation_function":
        return "." in value and not value.startswith("torch.nn.")
    return key in FOREIGN_KEYS and bool(value)


def _weights(kind: str, place: Path) -> list[Path]:
    """The files that the library will load, or none if it would fall back on a pickle."""
    index, names = place / "model.safetensors.index.json", {"model.safetensors"}
    if kind == "Transformer" and index.exists() and not (place / "model.safetensors").exists():
        names = set(_json(index)["weight_map"].values())
    return [place / name for name in names] if names <= {p.name for p in place.glob("*.safetensors")} else []


def _size(folder: Path) -> ModelSize:
    from safetensors import safe_open

    width = hidden = weight_bytes = vocabulary_bytes = 0
    for kind, place in _modules(folder):
        config = {} if kind == "Normalize" else _json(place / "config.json")
        if kind == "Transformer":
            width = hidden = config.get("dim") or config.get("d_model") or config["hidden_size"]
            vocabularies = (path for path in place.glob("*") if path.suffix != ".safetensors")
            vocabulary_bytes = max(path.stat().st_size for path in vocabularies if path.suffix in SUFFIXES)
        elif kind == "Pooling":
            modes = config.get("pooling_mode") or [
                k for k in config if k.startswith("pooling_") and config[k]
            ]
            width *= 1 if isinstance(modes, str) else len(modes)
        elif kind == "Dense":
            width = config["out_features"]
        for path in _weights(kind, place):
            with safe_open(path, "numpy") as tensors:
                as_floats = sum(4 * math.prod(t.get_shape()) for t in map(tensors.get_slice, tensors.keys()))
            # Half-precision weights are held in both forms while they load.
            weight_bytes += as_floats + (stored if (stored := path.stat().st_size) < 0.9 * as_floats else 0)
    settings = folder / "config_sentence_transformers.json"
    kept = _json(settings).get("truncate_dim") if settings.exists() else None
    if not hidden:
        raise ValueError("it has no Transformer module")
    return ModelSize(min(width, kept or width), hidden, weight_bytes, vocabulary_bytes)


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _entries(config: Any) -> Iterator[tuple[str, Any]]:
    """Keys and values at every depth."""
    if isinstance(config, dict):
        for key, value in config.items():
            yield key, value
            yield from _entries(value)


def _refusal(path: Path, problem: str) -> InputError:
    return InputError(
        f"{path} {problem}. hopstream runs no model's own code. Set {SETTING} to a model made of the "
        "standard Transformer, Pooling, Dense and Normalize modules, such as "
        "sentence-transformers/all-MiniLM-L6-v2."
    )
