"""The immutable inference state, and the states that are derived from it."""

from dataclasses import FrozenInstanceError

import pandas as pd
import pytest
import torch

from gnnlit import GnnlitError, Run, load_run, update

from ..pipeline.interruption import InterruptAfterEpoch

NEW_LITERALS = pd.DataFrame({"id": ["kid"], "age": [8]})
QUERY = {"head": "Ida", "relation": "knows"}


def test_run_and_state_are_immutable(run):
    with pytest.raises(FrozenInstanceError):
        run.state = None
    with pytest.raises(FrozenInstanceError):
        run.state.scorer = None


def test_extension_leaves_the_saved_state_unchanged(run):
    entity_count = len(run.entities.identifiers)
    expected = run.predict(**QUERY)
    extended = run.with_entities(literals=NEW_LITERALS)
    assert (run.state.is_saved, extended.state.is_saved) == (True, False)
    assert extended.inputs is run.inputs
    assert extended.state.components.inputs.entity_count == entity_count + 1
    assert extended.state.components.literals.get_column("age")[entity_count:].tolist() == [8]
    assert len(run.state.components.literals.numbers) == entity_count
    pd.testing.assert_frame_equal(run.predict(**QUERY), expected)
    with pytest.raises(GnnlitError, match="has new entities already"):
        extended.with_entities(literals=NEW_LITERALS.assign(id="other"))


def test_transferred_state_has_no_embeddings(run, town):
    transferred = run.on(town)
    assert not transferred.state.is_saved
    assert transferred.measured is transferred
    assert transferred.scorer.entities.shape == (len(run.entities.identifiers), 0)
    with pytest.raises(GnnlitError, match="no trained vectors"):
        _ = transferred.model
    with pytest.raises(GnnlitError, match="no trained vectors"):
        transferred.neighbors("Ida")


def test_without_splits_stops_filtering_their_answers(run):
    measured = run.measured
    head, relation, tail = measured.triples["test"][0].tolist()
    query = {
        "head": run.entities.identifiers[head],
        "relation": run.relations.identifiers[relation],
    }
    unfiltered = Run(measured.state.without_splits(["valid", "test"]))
    assert torch.equal(unfiltered.facts, measured.triples["train"])
    assert run.entities.identifiers[tail] in measured.known(**query)
    assert run.entities.identifiers[tail] not in unfiltered.known(**query)
    assert unfiltered.stages is measured.stages


def test_copy_without_caches_loads_a_separate_equal_reranker(run):
    copy = Run(run.state.copy_without_caches())
    assert copy.stages is not run.stages
    pd.testing.assert_frame_equal(copy.predict(**QUERY), run.predict(**QUERY))


def test_loading_an_unfinished_run_names_the_command_that_resumes_it(run, train, town, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train("stopped", epochs=3, progress=InterruptAfterEpoch(1))
    with pytest.raises(GnnlitError, match="repeat its `gnnlit train` command"):
        load_run(tmp_path / "stopped")
    with pytest.raises(KeyboardInterrupt):
        update(run, town, out=tmp_path / "new", epochs=3, progress=InterruptAfterEpoch(1))
    with pytest.raises(GnnlitError, match="repeat its `gnnlit update` command"):
        load_run(tmp_path / "new")
