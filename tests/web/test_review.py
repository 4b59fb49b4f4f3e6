import shutil

from gnnlit import load_run
from gnnlit.cleaning.decisions import DecisionLog
from gnnlit.pipeline.updating.corrections import select_decision_log

NEW_TRIPLE = {"head": "Bo Berg", "relation": "knows", "tail": "=1+1"}
STORED_TRIPLE = {"head": "007", "relation": "goes to", "tail": "school"}


def test_decisions_survive_restart_and_do_not_modify_run(post_json, open_client, run):
    original_files = {file: file.read_bytes() for file in run.path.iterdir()}
    post_json("decisions", decisions=[NEW_TRIPLE | {"label": 0}, STORED_TRIPLE | {"label": 0}])
    post_json("decisions", decisions=[NEW_TRIPLE | {"label": 1}, STORED_TRIPLE | {"label": None}])
    with open_client() as restarted:
        names = {"head_name": "Bo Berg", "tail_name": "=1+1"}
        assert restarted.get("/api/decisions").json() == [
            NEW_TRIPLE | {"head": "p0", "label": 1} | names
        ]
    assert {file: file.read_bytes() for file in run.path.iterdir()} == original_files


def test_csv_download_escapes_formulas_and_round_trips(client, post_json, tmp_path):
    post_json("decisions", decisions=[NEW_TRIPLE | {"label": 1}, STORED_TRIPLE | {"label": 0}])
    content = client.get("/api/decisions.csv").content
    assert content.decode() == (
        "\ufeffhead,relation,tail,label,head_name,tail_name\n"
        "p0,knows,'=1+1,1,Bo Berg,'=1+1\n"
        "007,goes to,school,0,007,The School\n"
    )
    (tmp_path / "download.csv").write_bytes(content)
    assert DecisionLog(tmp_path / "download.csv").read_decisions() == {
        ("p0", "knows", "=1+1"): True,
        ("007", "goes to", "school"): False,
    }


def test_batch_with_invalid_row_records_nothing(client, get_json):
    for invalid_row in (
        NEW_TRIPLE | {"tail": "nobody", "label": 1},
        NEW_TRIPLE | {"label": 2},
        NEW_TRIPLE,
    ):
        response = client.post(
            "/api/decisions", json={"decisions": [STORED_TRIPLE | {"label": 1}, invalid_row]}
        )
        assert response.status_code == 400
    assert get_json("decisions") == []


def test_update_applies_default_decisions_file(open_client, run, town, run_cli, tmp_path):
    run_copy = load_run(shutil.copytree(run.path, tmp_path / "town.v2"))
    false_triple = {"head": "p5", "relation": "knows"}
    false_triple["tail"] = run.predict(**false_triple)["entity"][0]
    undone = STORED_TRIPLE | {"head": "NA"}
    labels = [
        (NEW_TRIPLE | {"head": "p40"}, 1),
        (false_triple, 0),
        (STORED_TRIPLE, 0),
        (undone, 0),
        (undone, None),
    ]
    with open_client(run=run_copy, decisions_path=None) as client:
        decisions = [triple | {"label": label} for triple, label in labels]
        client.post("/api/decisions", json={"decisions": decisions}).raise_for_status()
    _, _, stderr = run_cli("update", run_copy.path, town, "--out", "new", "--epochs", 1)
    assert f"{tmp_path / 'town.v2.decisions.csv'}: took in 1 accepted and 2 rejected." in stderr
    updated_run = load_run("new")
    assert "=1+1" in updated_run.known(head="p40", relation="knows")
    assert updated_run.known(head="007", relation="goes to") == []
    assert updated_run.known(head="NA", relation="goes to") == ["school"]
    assert false_triple["tail"] not in set(
        updated_run.predict(head="p5", relation="knows", top=99)["entity"]
    )

    assert select_decision_log(False, run_copy) is None
    exit_status, _, stderr = run_cli("update", run_copy.path, town, "--decisions", "misspelt.csv")
    assert exit_status == 1
    assert "There is no file misspelt.csv" in stderr
