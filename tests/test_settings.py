"""Requested and resolved settings, and the settings of plugins that are not imported."""

import pytest

from gnnlit import GnnlitError, Settings
from gnnlit.settings import ResolvedSettings
from gnnlit.training import GraphStatistics, resolve_settings

STATISTICS = GraphStatistics(
    entity_count=100,
    relation_count=2,
    triple_count=500,
    query_count=300,
    valid_count=50,
    redundancy=0,
)


def test_with_values_validates_and_marks_changes_as_explicit():
    settings = Settings(dim=8).with_values(epochs=3)
    assert settings.get_explicit_values() == {"dim": 8, "epochs": 3}
    with pytest.raises(GnnlitError, match="epochs cannot be 0"):
        settings.with_values(epochs=0)


@pytest.mark.parametrize("name", ["device", "precision"])
def test_resolved_settings_reject_auto(name):
    with pytest.raises(GnnlitError, match=f"{name} cannot be 'auto'"):
        ResolvedSettings.from_stored({name: "auto"})


def test_from_stored_rejects_unknown_built_in_setting():
    with pytest.raises(GnnlitError, match="no setting 'epoch_count'"):
        ResolvedSettings.from_stored({"epoch_count": 3})


def test_from_stored_validates_settings_of_imported_classes():
    with pytest.raises(GnnlitError, match="norm cannot be 3"):
        ResolvedSettings.from_stored({}, {"norm": 3})


@pytest.mark.parametrize("recipe", ["default", "fast", "best", "paper"])
def test_resolving_again_keeps_all_values_including_unimported_ones(recipe):
    values = resolve_settings(Settings(device="cpu", recipe=recipe), STATISTICS).model_dump()
    stored = ResolvedSettings.from_stored(values, {"unimported_radius": 0.3})
    requested = stored.to_requested(precision="auto")
    assert type(requested) is Settings
    resolved = resolve_settings(requested, STATISTICS)
    assert type(resolved) is ResolvedSettings
    assert resolved.model_dump() == values | {"unimported_radius": 0.3}
