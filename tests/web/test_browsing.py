import re

import pytest

from gnnlit.web.app import PAGE_DIRECTORY


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ZOE", ["http://x.example/people#Zoë"]),
        ("berg bo", ["p0"]),
        ("the sch", ["school"]),
        ("[bold]", ["[bold]x[/bold]"]),
        ("it’s", ["it's"]),
        (".*", []),
    ],
)
def test_search_matches_substrings(get_json, text, expected):
    assert [row["entity"] for row in get_json("search", text=text)] == expected


def test_search_ranks_exact_match_first_then_by_degree(get_json):
    assert get_json("search", text="p4")[0]["entity"] == "p4"
    assert [row["entity"] for row in get_json("search", text="na")] == ["NA", "nan"]
    assert get_json("search", top=2) == [
        {"entity": "mill", "name": "mill", "facts": 30},
        {"entity": "school", "name": "The School", "facts": 30},
    ]


def test_entity_profile_has_literals_and_neighbours(get_json):
    profile = get_json("entity", name="Bo Berg")
    assert profile["values"] == [{"attribute": "age", "kind": "number", "value": 16}]
    school = {"entity": "school", "name": "The School"}
    expected_group = {"relation": "goes to", "end": "head", "count": 1, "first": [school]}
    assert expected_group in profile["groups"]


def test_neighbours_are_paginated(get_json):
    (group,) = get_json("entity", name="mill")["groups"]
    next_page = get_json(
        "facts", name="mill", relation="goes to", end="tail", skip=len(group["first"])
    )
    assert (group["count"], len(next_page)) == (30, 18)
    assert [row["entity"] for row in group["first"] + next_page] == sorted(
        f"p{i}" for i in range(19, 49)
    )


def test_missing_links_cover_both_slots_and_match_explanations(get_json):
    links = get_json("missing", name="p30", top=20)
    assert {"head" if link["head"] == "p30" else "tail" for link in links} == {"head", "tail"}
    assert links == sorted(links, key=lambda link: -link["probability"])
    for link in links[:8]:
        explanation = get_json(
            "fact", **{slot: link[slot] for slot in ("head", "relation", "tail")}
        )
        assert "p30" in (explanation["head"], explanation["tail"])
        assert not explanation["known"]
        assert explanation["probability"] == pytest.approx(link["probability"], abs=1e-4)


def test_explanation_has_names_of_all_cited_entities(get_json):
    explanation = get_json("fact", head="Bo Berg", relation="goes to", tail="The School")
    assert (explanation["head"], explanation["tail"], explanation["known"]) == (
        "p0",
        "school",
        True,
    )
    cited_triples = [triple for reason in explanation["reasons"] for triple in reason["facts"]]
    cited_entities = {entity for head, _, tail in cited_triples for entity in (head, tail)}
    assert cited_entities
    assert cited_entities <= explanation["names"].keys()
    assert explanation["names"]["school"] == "The School"


def test_page_references_exactly_the_local_assets(client):
    page = client.get("/")
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]
    asset_paths = set(re.findall(r'(?:src|href)="([^#"]+)"', page.text))
    for script in PAGE_DIRECTORY.glob("*.js"):
        imported = re.findall(r'from "(.+)";', script.read_text(encoding="utf-8"))
        asset_paths |= {f"page/{name.removeprefix('./')}" for name in imported}
    assert asset_paths == {f"page/{file.name}" for file in PAGE_DIRECTORY.glob("*.[cjs]*")}
    assert {client.get(f"/{path}").status_code for path in asset_paths} == {200}
