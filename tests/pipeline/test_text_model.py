"""`text_model`, with a stub of sentence-transformers that needs no download."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from gnnlit import GnnlitError, load_run

MOTTOS = pd.DataFrame({"id": ["Ida", "p0", "p1"], "motto": ["xxx yyyy", "x", "y"]})
OPTIONS = {
    "literals": MOTTOS,
    "kinds": {"motto": "text"},
    "modalities": ["text"],
    "epochs": 1,
    "device": "cpu",
}


class LetterCounter:
    def __init__(self, name, device):
        assert device == "cpu"  # by default, the library would select any GPU
        if name != "letters":
            raise OSError("no such model")

    def encode(self, texts):
        # Like a real model, it has a vector for the empty text too.
        return np.array([[text.count("x"), text.count("y"), not text] for text in texts], float)


@pytest.fixture(autouse=True)
def stub_sentence_transformers(monkeypatch):
    module = SimpleNamespace(SentenceTransformer=LetterCounter)
    monkeypatch.setitem(sys.modules, "sentence_transformers", module)


def test_reloaded_text_model_encodes_seen_and_unseen_entities(train):
    run = load_run(train(text_model="letters", **OPTIONS).path, device="cpu")
    vectors = run.inputs.encoded.vectors
    assert vectors[run.entities.find("Ida")] == pytest.approx([0.6, 0.8, 0])
    assert vectors[run.entities.find("[bold]x[/bold]")] == pytest.approx([1, 0, 0])  # by its name
    assert not vectors[run.entities.find("p3")].any()
    extended_run = run.with_entities(literals=pd.DataFrame({"id": ["kid"], "motto": ["yy"]}))
    assert list(extended_run.neighbors("kid", space="literals", top=2).entity) == ["p1", "Ida"]


def test_unknown_model_and_missing_package_raise_clear_errors(train, monkeypatch):
    with pytest.raises(GnnlitError, match=r"'digits' could not be loaded.*no such model"):
        train(text_model="digits", **OPTIONS)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(GnnlitError, match=r"needs the sentence-transformers package \(import of"):
        train(text_model="letters", **OPTIONS)


def test_options_without_effect_are_reported(train, capsys):
    train(text_model="letters", vectors=np.ones((68, 2)), fusion="none", epochs=1, progress=True)
    stderr = capsys.readouterr().err
    assert "The vectors have no effect: the fusion is none" in stderr
    assert "The text model has no effect: the fusion is none" in stderr
    train("other", text_model="letters", vectors=np.ones((68, 2)), epochs=1, progress=True)
    stderr = capsys.readouterr().err
    assert "The text model has no effect: the data has no text" in stderr
    assert "The vectors" not in stderr
