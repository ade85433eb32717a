"""Text embedded by a pretrained model: a public one by name, and a tiny random one by folder."""

import json
import shutil
import string
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pytest
import torch

from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.sources.encoders import make_encoder, pretrained
from hopstream.stages.sources.encoders.pretrained_files import fetch
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from support.user_files import RUNTIME, load, write

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["bicycle repairs", "Bäckerei in Köln ☕", "a very long text " * 100_000, "7", "bicycle repairs"]

needs_extra = pytest.mark.skipif(not find_spec("sentence_transformers"), reason="no `text` extra")


@pytest.fixture(scope="module")
def minilm():
    try:
        fetch(MINILM)
    except InputError as error:
        pytest.skip(str(error))
    return MINILM


def save_tiny(folder, seed):
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizer

    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        BertModel(BertConfig(vocab_size=len(tokens), **shape)).save_pretrained(folder)
    BertTokenizer({token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
    SentenceTransformer(str(folder), device="cpu").save(str(folder), create_model_card=False)
    return folder


@pytest.fixture
def tiny(tmp_path):
    return save_tiny(tmp_path / "tiny", seed=0)


@pytest.fixture
def embedded(monkeypatch):
    """The texts of each block that reaches the model."""
    from hopstream.stages.sources.encoders.pretrained_model import TextModel

    blocks, embed = [], TextModel.embed

    def record(self, texts, workers):
        blocks.extend([texts] if texts != ["text"] else [])
        return embed(self, texts, workers)

    monkeypatch.setattr(TextModel, "embed", record)
    return blocks


def encoder(model=None):
    return make_encoder(
        "text_model", "about", FeatureFile(path="nodes.csv", text_model=model and str(model)), None
    )


def fit(model):
    return json.loads(json.dumps(encoder(model).fit(None)))


def embed(cells, state, model=None, runtime=RUNTIME):
    (loaded := encoder(model)).load(state, runtime)
    return loaded.transform(pa.array(cells, pa.string()), state, str)


def library_encode(model, texts):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(model), device="cpu").encode(texts)


def graph(folder, texts, model, **features):
    rows = "".join(f"{node},{text}\n" for node, text in enumerate(texts))
    path = write(folder / "nodes.csv", f"id,about\n{rows}")
    features = {
        "path": path,
        "vectorize": True,
        "kinds": {"about": "text"},
        "text_model": str(model),
    } | features
    return {"edges": write(folder / "edges.csv", "source,target\n0,1\n1,2\n"), "features": features}


@needs_extra
def test_a_named_model_gives_the_library_s_own_embeddings(minilm, embedded):
    state = fit(minilm)
    assert state["model"] == minilm and len(state["revision"]) == 40
    assert encoder(minilm).planned_state(None)["size"] == state["size"]
    rows = embed([None, *TEXTS, " "], state)
    np.testing.assert_allclose(
        rows[1:-1], library_encode(minilm, [text[:20_000] for text in TEXTS]), atol=1e-5
    )
    assert not rows[[0, -1]].any() and list(map(len, embedded)) == [len(set(TEXTS))]
    assert not embed([None], state).any()


@needs_extra
def test_the_threads_change_no_bit(minilm):
    state, texts = (
        fit(minilm),
        [f"shop {number} " + "." * 40 * (number == 0) + "x" * 60 for number in range(40)],
    )
    alone, together = (embed(texts, state, runtime=Runtime(16 << 30, threads)) for threads in (1, 3))
    np.testing.assert_array_equal(alone, together)


@needs_extra
@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_gpu_agrees_with_the_cpu(tiny):
    state = fit(tiny)
    torch.cuda.reset_peak_memory_stats()
    on_gpu = embed(TEXTS, state, runtime=Runtime(16 << 30, device="cuda"))
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
    np.testing.assert_allclose(on_gpu, embed(TEXTS, state), atol=1e-4)


@needs_extra
def test_new_data_gets_the_same_weights_or_a_refusal(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state = fit("tiny")
    monkeypatch.chdir(tiny)
    first = embed(["some words"], state)
    moved = tiny.rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"is not a folder\. Set the features' `text_model`"):
        embed(["some words"], state)
    np.testing.assert_array_equal(embed(["some words"], state, moved), first)
    save_tiny(tiny, seed=1)
    with pytest.raises(InputError, match="are not those of"):
        embed(["some words"], state)


@needs_extra
def test_a_killed_run_keeps_its_finished_blocks(tiny, tmp_path, embedded, monkeypatch):
    texts = [f"shop {number % 7} of block {number // 1024}" for number in range(2100)]
    settings, transform = graph(tmp_path, texts, tiny), pretrained.PretrainedEncoder.transform

    def copy_before_the_third_block(*arguments):
        if len(embedded) == 2:  # the files as a kill would leave them, with no clean-up
            shutil.copytree(tmp_path / "work", tmp_path / "killed/work")
        return transform(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(pretrained.PretrainedEncoder, "transform", copy_before_the_third_block)
        whole = load(tmp_path, **settings).features
    assert load(tmp_path / "killed", **settings).features == whole
    assert len(embedded) == 4 and embedded[3] == embedded[2]
    np.testing.assert_allclose(whole[::300], library_encode(tiny, texts[::300]), atol=1e-5)


@needs_extra
def test_other_weights_in_the_folder_redo_the_features(tiny, tmp_path):
    settings = graph(tmp_path, TEXTS[:2] * 2, tiny)
    load(tmp_path, **settings)
    shutil.rmtree(tiny)
    expected = library_encode(save_tiny(tiny, seed=1), TEXTS[:2] * 2)
    np.testing.assert_allclose(load(tmp_path, **settings).features, expected, atol=1e-5)


@needs_extra
def test_a_class_in_the_folder_is_never_imported(tiny, tmp_path):
    write(tiny / "mine.py", f"open({str(tmp_path / 'imported')!r}, 'w').close()")
    write(tiny / "modules.json", json.dumps([{"idx": 0, "name": "0", "path": "", "type": "mine.Layer"}]))
    with pytest.raises(InputError, match=r"'mine\.Layer'\. hopstream runs no model's own code"):
        load(tmp_path, **graph(tmp_path, "abc", tiny))
    assert not (tmp_path / "imported").exists()


@needs_extra
def test_an_unknown_model_is_planned_for_and_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert encoder("nobody/nothing").planned_state(None)["size"] == pretrained.ASSUMED_SIZE._asdict()
    with pytest.raises(InputError, match="'nobody/nothing' is not a folder, and could not be fetched"):
        load(tmp_path, **graph(tmp_path, "abc", "nobody/nothing"))


def test_without_the_extra_the_message_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"hopstream\[text\]"):
        load(tmp_path, **graph(tmp_path, "abc", MINILM))


@pytest.mark.parametrize(
    ("features", "remedy"), [({"vectorize": False, "kinds": {}}, "vectorize"), ({"kinds": {}}, "kinds")]
)
def test_a_model_that_would_embed_nothing_is_refused(tmp_path, features, remedy):
    with pytest.raises((InputError, ValueError), match=rf"text_model.*{remedy}"):
        load(tmp_path, **graph(tmp_path, "123", MINILM, **features))
