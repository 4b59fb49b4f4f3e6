import json

import pandas as pd
import pytest

from gnnlit import new_links
from gnnlit.utils.escaping import to_json_records
from gnnlit.web.responses import ImputedLiteral, SuspectLiteral, SuspectTriple

from ..town import PEOPLE

QUICK_SETTINGS = {"epochs": 1, "evidence": False}
TRIPLE = {"head": "=1+1", "relation": "goes to", "tail": "mill"}


@pytest.mark.parametrize(
    ("command", "parameters"),
    [
        ("predict", {"head": "Ida", "relation": "knows", "top": 3}),
        ("predict", {"relation": "goes to", "tail": "The School"}),
        ("predict", {"head": "007", "tail": "NA"}),
        ("predict", {"head": "Ida", "relation": "knows", "candidate": "p30"}),
        ("explain", TRIPLE),
    ],
)
def test_route_matches_cli_json(get_json, run_cli, run, command, parameters):
    flags = [f"--{name}={value}" for name, value in parameters.items()]
    cli_output = json.loads(run_cli(command, run.path, *flags, "--json").stdout)
    assert cli_output
    assert get_json(command, **parameters) == cli_output


def test_neighbors_match_python_api(get_json, post_json, run):
    expected = [
        to_json_records(run.neighbors(name, top=2, space="literals")) for name in ("p5", "p9")
    ]
    assert get_json("neighbors", name="p5", top=2, space="literals") == expected[0]
    assert post_json("neighbors", names=["p5", "p9"], top=2, space="literals") == expected


def test_batch_keeps_order_and_marks_invalid_row(get_json, post_json):
    queries = [{"head": "NA", "relation": "knows"}, {"head": "Idda", "relation": "knows"}]
    first, second, third = post_json(
        "predict", queries=[*queries, {"head": "p1", "tail": "p2"}], top=1
    )
    assert [row["row"] for row in (first, second, third)] == [1, 2, 3]
    assert first["answer"] == get_json("predict", **queries[0])[0]["entity"]
    assert (second["answer"], second["probability"]) == (None, None)
    assert "Did you mean 'Ida'" in second["problem"]
    assert third["answer"] == get_json("predict", head="p1", tail="p2")[0]["relation"]


def test_batch_score_and_explain_match_single_requests(get_json, post_json, run):
    triples = [TRIPLE, TRIPLE | {"tail": "school"}]
    scores = post_json("score", triples=triples)
    assert scores == to_json_records(run.score(pd.DataFrame(triples)))
    assert [row["known"] for row in scores] == [False, True]
    assert get_json("score", **TRIPLE)[0]["score"] == pytest.approx(scores[0]["score"], abs=1e-4)
    assert post_json("explain", triples=triples) == [
        get_json("explain", **triple) for triple in triples
    ]


def test_unseen_entities_exist_for_one_request(client, post_json, run):
    literals = [{"entity": "Eve", "attribute": "age", "value": 60}]
    triples = [{"head": "Eve", "relation": "lives in", "tail": "house5"}]
    query = {"head": "Eve", "relation": "goes to"}
    rows = post_json("predict", queries=[query], new={"literals": literals, "triples": triples})
    extended_run = run.with_entities(literals=pd.DataFrame(literals), triples=pd.DataFrame(triples))
    assert [row["score"] for row in rows] == extended_run.predict(**query)["score"].tolist()
    assert client.get("/api/predict", params=query).status_code == 400


def test_links_match_python_api(get_json, run):
    assert get_json("links", top=5) == to_json_records(new_links(run, top=5))
    expected = new_links(run, relations=["knows"], min_probability=0.05)
    assert 0 < len(expected) < len(new_links(run, relations=["knows"]))
    assert get_json("links", relation="KNOWS", min_probability=0.05) == to_json_records(expected)


def test_audit_matches_python_api_and_filters_by_relation(get_json, run):
    all_suspects = to_json_records(run.audit(top=1000))
    assert get_json("audit", top=1000) == all_suspects
    expected = [row for row in all_suspects if row["relation"] == "lives in"][:3]
    actual = get_json("audit", relation="lives in", top=3)
    assert [(row["head"], row["probability"]) for row in actual] == [
        (row["head"], row["probability"]) for row in expected
    ]
    assert SuspectTriple.model_fields.keys() == actual[0].keys()


def test_fill_and_literal_audit_match_schemas(open_client, train, run_cli):
    rows = [(person, "height", 100 + i) for i, person in enumerate(PEOPLE[:-2])]
    rows[3] = (PEOPLE[3], "height", 10_300)
    run = train(
        literals=pd.DataFrame(rows, columns=["entity", "attribute", "value"]), **QUICK_SETTINGS
    )
    cli_output = json.loads(run_cli("fill", run.path, "--json").stdout)
    assert [row["entity"] for row in cli_output] == PEOPLE[-2:]
    assert ImputedLiteral.model_fields.keys() == cli_output[0].keys()
    with open_client(run=run) as client:
        assert client.get("/api/fill").json() == cli_output
        (suspect,) = client.get("/api/audit?values=true&top=1").json()
        assert (suspect["entity"], suspect["value"]) == (PEOPLE[3], 10_300)
        assert SuspectLiteral.model_fields.keys() == suspect.keys()
        assert client.get("/api/fill?attribute=height&entity=p48").json() == cli_output[1:]
        assert "Did you mean 'height'" in client.get("/api/fill?attribute=hight").json()["detail"]


def test_error_detail_matches_cli_message(client, run_cli, run):
    response = client.get("/api/predict?head=Ida&relation=age")
    cli_output = run_cli("predict", run.path, "--head", "Ida", "--relation", "age").stderr
    assert (response.status_code, f"Error: {response.json()['detail']}\n") == (400, cli_output)


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("predict?head=Ida", None, "Give two of head, relation and tail"),
        ("predict?head=Ida&relation=knows&top=0", None, "top must be at least 1"),
        ("predict?head=Ida&relation=knows&top=1001", None, "at most 1,000"),
        ("predict?head=Ida&relation=knows&top=x", None, "top: Input should be a valid integer"),
        ("predict?head=Ida&relation=knows&tpo=3", None, "tpo: Extra inputs"),
        ("explain?head=Ida&relation=knows", None, "tail: Field required"),
        ("neighbors?name=Ida&space=x", None, "literals"),
        ("entity?name=Twin", None, "ambiguous"),
        ("links?relation=nows", None, "Did you mean 'knows'"),
        ("audit?relation=knows&values=true", None, "either values or relation"),
        ("score", {"triples": []}, "at least 1 item"),
        ("score", {"triples": [TRIPLE] * 1001}, "at most 1000 items"),
        ("score", {"triples": [TRIPLE | {"tail": "x"}]}, "the request, row 1: There is no entity"),
        ("score", {"triples": [TRIPLE | {"tail": "\ud800"}]}, "triples.0.tail"),
        ("explain", {"triples": [TRIPLE] * 101}, "at most 100 items"),
        ("predict", {"queries": [{"head": "Ida"}] * 101, "top": 1000}, "over 100,000 answers"),
        ("score", {"triples": [TRIPLE], "new": {}}, "No new entity"),
        # The Python API would interpret triple of these as a file path.
        ("score", {"triples": "test.txt"}, "triples: Input should be a valid list"),
        ("predict", {"queries": [{}], "candidates": "names.txt"}, "candidates: Input should be"),
        ("score", {"triples": [TRIPLE], "new": {"literals": ["a.csv"]}}, "new.literals.0: Input"),
        ("score", {"triples": [TRIPLE], "new": {"vectors": "a.npz"}}, "new.vectors: Input"),
    ],
)
def test_invalid_request_returns_400(client, path, body, message):
    request_options = {"content": json.dumps(body), "headers": {"Content-Type": "application/json"}}
    response = (
        client.post(f"/api/{path}", **request_options) if body else client.get(f"/api/{path}")
    )
    assert response.status_code == 400
    assert message in response.json()["detail"]


@pytest.mark.parametrize(
    ("content", "content_type"), [("{", "application/json"), ("{}", "text/plain")]
)
def test_non_json_body_returns_400(client, content, content_type):
    response = client.post("/api/score", content=content, headers={"Content-Type": content_type})
    assert response.status_code == 400
    assert "Send valid JSON" in response.json()["detail"]


def test_openapi_schemas_match_responses(client, get_json, post_json):
    post_json("decisions", decisions=[TRIPLE | {"label": 1}])
    responses = {
        ("get", "predict"): get_json("predict", head="Ida", relation="knows", include_known=True),
        ("post", "predict"): post_json("predict", queries=[{"head": "Ida", "relation": "knows"}]),
        ("get", "score"): get_json("score", **TRIPLE),
        ("get", "explain"): get_json("explain", **TRIPLE),
        ("get", "neighbors"): get_json("neighbors", name="Ida"),
        ("get", "links"): get_json("links"),
        ("get", "search"): get_json("search"),
        ("get", "decisions"): get_json("decisions"),
        ("get", "fact"): [get_json("fact", **TRIPLE)],
        ("get", "entity"): [get_json("entity", name="Ida")],
        ("get", "run"): [get_json("run")],
    }
    description = client.get("/openapi.json").json()
    for (method, path), (row, *_) in responses.items():
        content = description["paths"][f"/api/{path}"][method]["responses"]["200"]["content"]
        schema = content["application/json"]["schema"]
        name = schema.get("items", schema)["$ref"].rpartition("/")[2]
        fields = description["components"]["schemas"][name]
        assert set(fields["required"]) <= set(row) <= set(fields["properties"]), path
