import socket
import sys

import pytest

TOKEN = "a-token-for-the-tests"
DECISION = {"decisions": [{"head": "p1", "relation": "knows", "tail": "p40", "label": 1}]}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example:8000", "Origin": "http://localhost.other.example:8000"},
        {"Host": "[not an address"},
        {"Origin": "http://other.example"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_cross_site_reads_and_writes_are_rejected(client, get_json, headers):
    assert client.get("/api/search", headers=headers).status_code == 403
    assert client.post("/api/decisions", json=DECISION, headers=headers).status_code == 403
    assert get_json("decisions") == []


@pytest.mark.parametrize("host", ["localhost:9000", "127.0.0.1:8000", "[::1]:8000"])
def test_same_origin_request_is_accepted(client, host):
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    assert client.post("/api/decisions", json=DECISION, headers=headers).json() == {"recorded": 1}


def test_cross_site_link_to_page_is_allowed(client):
    assert client.get("/", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 200


def test_every_api_route_requires_token(open_client):
    with open_client(TOKEN) as client:
        paths = client.get("/openapi.json").json()["paths"]
        responses = [client.request(method, path) for path in paths for method in paths[path]]
        assert {response.status_code for response in responses} == {401}
        assert client.get("/api/run", headers={"Authorization": "Bearer other"}).status_code == 401
        headers = {"Authorization": f"Bearer {TOKEN}", "Host": "lab.example:8000"}
        assert client.get("/api/run", headers=headers).json()["entities"] == 68
        assert client.get("/api/run", headers=headers | {"Origin": "null"}).status_code == 403


@pytest.mark.parametrize("is_chunked", [False, True])
def test_oversized_body_is_rejected(client, is_chunked):
    body = b" " * 2_000_001
    response = client.post("/api/score", content=iter([body]) if is_chunked else body)
    assert response.status_code == 413
    assert "2,000,000 bytes" in response.json()["detail"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--host", "0.0.0.0"], "needs a token"),
        (["--host", "::"], "needs a token"),
        (["--host", ""], "takes an IP address"),
        (["--token", "short"], "at least 16"),
    ],
)
def test_invalid_host_or_token_is_rejected_before_opening_socket(
    run_cli, run, monkeypatch, flags, message
):
    monkeypatch.delenv("GNNLIT_TOKEN", raising=False)
    monkeypatch.setattr("gnnlit.web.server.socket", None)
    exit_status, _, stderr = run_cli("serve", run.path, *flags)
    assert exit_status == 1
    assert message in stderr


def test_port_in_use_is_reported(run_cli, run):
    with socket.create_server(("127.0.0.1", 0)) as busy_socket:
        exit_status, _, stderr = run_cli("serve", run.path, "--port", busy_socket.getsockname()[1])
    assert exit_status == 1
    assert "Choose another with --port" in stderr


def test_missing_dependency_is_reported(run_cli, run, monkeypatch):
    monkeypatch.delitem(sys.modules, "gnnlit.web.server", raising=False)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    exit_status, _, stderr = run_cli("serve", run.path)
    assert exit_status == 1
    assert 'pip install ".[serve]"' in stderr
