from contextlib import closing, contextmanager

import pytest
from fastapi.testclient import TestClient

from gnnlit.web.app import create_app
from gnnlit.web.service import RunService

from ..cli.conftest import run_cli  # noqa: F401


@pytest.fixture
def open_client(run, tmp_path):
    """A context manager for a client of a new application, in this process and with no socket."""

    @contextmanager
    def open_client(token=None, run=run, decisions_path=tmp_path / "decisions.csv"):
        with (
            closing(RunService(run, decisions_path)) as service,
            TestClient(create_app(service, token), base_url="http://localhost") as client,
        ):
            yield client

    return open_client


@pytest.fixture
def client(open_client):
    with open_client() as client:
        yield client


@pytest.fixture
def get_json(client):
    """A function that sends a GET request to the API, requires status 200, and parses the body."""

    def get_json(path, **parameters):
        response = client.get(f"/api/{path}", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    return get_json


@pytest.fixture
def post_json(client):
    """A function that sends a POST request to the API, requires status 200, and parses the body."""

    def post_json(path, **body):
        response = client.post(f"/api/{path}", json=body)
        assert response.status_code == 200, response.text
        return response.json()

    return post_json
