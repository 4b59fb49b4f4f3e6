import importlib

import pytest

from gnnlit import Settings
from scripts.docs.public_interface import MODULES, PublicClass
from scripts.docs.write_reference import PAGE, render_class, render_page


def test_reference_is_current():
    page = render_page()
    assert PAGE.read_text(encoding="utf-8") == page, "Run: python -m scripts.docs.write_reference"
    assert "|  |" not in page, "A flag or a public name has no description."
    for name in Settings.all_fields():
        assert f"| `--{name.replace('_', '-')}" in page


@pytest.mark.parametrize("module_name", ["gnnlit", "gnnlit.procedural"])
def test_exports_equal_public_interface(module_name):
    assert sorted(importlib.import_module(module_name).__all__) == sorted(MODULES[module_name])


@pytest.mark.parametrize(("attributes", "members"), [({"prefix": "Text."}, ()), ({}, ("prefix",))])
def test_listing_a_missing_member_raises(attributes, members):
    with pytest.raises(AttributeError, match="prefix"):
        render_class(PublicClass("gnnlit:Run", attributes, members))
