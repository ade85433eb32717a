"""What a text model's folder may hold. No model is loaded, so these need no extra."""

import json
import re
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file

from hopstream.stages.sources.encoders.pretrained_files import (
    cached,
    checked_size,
    digest,
    fetch,
    setting_identity,
)
from hopstream.storage.errors import InputError

KINDS = {"": "Transformer", "pool": "Pooling", "dense": "Dense", "unit": "Normalize"}
MODULES = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in KINDS.items()]


def put(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink() if contents is None else (folder / name).write_text(json.dumps(contents))


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "model"
    pooling = {
        "pooling_mode_cls_token": True,
        "pooling_mode_mean_tokens": True,
        "pooling_mode_max_tokens": False,
    }
    dense = {"out_features": 5, "activation_function": "torch.nn.modules.activation.Tanh"}
    put(folder, {"modules.json": MODULES, "config.json": {"hidden_size": 8}})
    put(folder, {"pool/config.json": pooling, "dense/config.json": dense})
    for place in (folder, folder / "dense"):
        save_file({"weight": np.zeros(1000, np.float32)}, place / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("files", "width"),
    [
        ({}, 5),
        ({"modules.json": MODULES[:2]}, 16),
        ({"modules.json": MODULES[:2], "pool/config.json": {"pooling_mode": "mean"}}, 8),
        ({"modules.json": None}, 8),
        ({"config_sentence_transformers.json": {"truncate_dim": 3}}, 3),
        ({"pytorch_model.bin": "unused", "train_script.py": "unused"}, 5),
    ],
)
def test_the_width_is_read_from_the_settings(folder, files, width):
    put(folder, files)
    assert checked_size(folder).width == width


PICKLED = {"model.safetensors": None, "pytorch_model.bin": "not a real pickle"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"modules.json": [{"path": "", "type": "mine.Transformer"}]}, "Python class 'mine.Transformer'"),
        ({"modules.json": [{"path": "", "type": "sentence_transformers.models.Router"}]}, "Python class"),
        ({"modules.json": [MODULES[0] | {"path": "../other"}]}, "points outside the model"),
        ({"config.json": {"auto_map": {"AutoModel": "mine.Model"}}}, "`auto_map`"),
        ({"tokenizer_config.json": {"auto_map": ["mine.Tokenizer", None]}}, "`auto_map`"),
        ({"config.json": {"text_config": {"attn_implementation": "mine/kernel"}}}, "`attn_implementation`"),
        ({"config.json": {"transformers_weights": "adapter_model.bin"}}, "`transformers_weights`"),
        ({"adapter_config.json": {"base_model_name_or_path": "other"}}, "`base_model_name_or_path`"),
        ({"sentence_bert_config.json": {"model_args": {"weights_only": False}}}, "`model_args`"),
        ({"dense/config.json": {"activation_function": "mine.Layer"}}, "`activation_function`"),
        (PICKLED, "Pickled weights"),
        ({f"dense/{name}": contents for name, contents in PICKLED.items()}, "Pickled weights"),
        (PICKLED | {"model.safetensors.index.json": {"weight_map": {"w": "pytorch_model.bin"}}}, "Pickled"),
        ({"model.safetensors": "cut short"}, "not a complete sentence-transformers model"),
        ({"config.json": None}, "not a complete sentence-transformers model"),
        ({"modules.json": {"no": "list"}}, "not a complete sentence-transformers model"),
    ],
)
def test_code_pickles_and_broken_folders_are_refused(folder, files, message):
    put(folder, files)
    with pytest.raises(InputError, match=re.escape(message)):
        checked_size(folder)


def test_a_folder_is_known_by_the_files_that_decide_the_embeddings(folder, tmp_path):
    before, identity = digest(folder), setting_identity(str(folder))
    put(folder, {"README.md": "notes", "checkpoint-1/config.json": {}})
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert (digest(copy), setting_identity(str(copy))) == (before, identity)
    save_file({"weight": np.ones(1000, np.float32)}, copy / "dense/model.safetensors")
    assert digest(copy) != before and setting_identity(str(copy)) != identity


def test_a_chat_template_is_digested_but_for_states_saved_without(folder):
    before, identity = digest(folder), setting_identity(str(folder))
    put(folder, {"chat_template.jinja": "query: {{ messages }}"})
    assert digest(folder) != before and setting_identity(str(folder)) != identity
    assert digest(folder, templates=False) == before


@pytest.mark.parametrize(
    ("name", "repository"),
    [
        ("all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"),
        ("bert-base-nli-mean-tokens", "sentence-transformers/bert-base-nli-mean-tokens"),
        ("bert-base-uncased", "bert-base-uncased"),
        ("someone/model", "someone/model"),
    ],
)
def test_what_is_asked_of_the_hub(monkeypatch, folder, name, repository):
    asked = {}

    def download(repository, allow_patterns, **_):
        asked[repository] = allow_patterns
        return folder

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(snapshot_download=download))
    assert fetch(name) == folder and "*.jinja" in asked[repository]


def test_a_name_that_the_hub_finds_malformed_gets_a_message(monkeypatch):
    def download(repository, **_):
        raise ValueError("Cannot have -- or .. in repo_id")  # the base class of its HFValidationError

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(snapshot_download=download))
    assert cached("my--model") is None
    with pytest.raises(InputError, match=r"Cannot have --.*Check its name"):
        fetch("my--model")
