"""Reading of pretrained entity vectors."""

import gzip

import numpy as np
import pandas as pd
import pytest

from gnnlit import GnnlitError
from gnnlit.data.readers.word2vec import encode_tokens
from gnnlit.data.vectors import load_vectors, read_vectors

ENTITIES = ["007", "NA", "Port Elm", "Zoë"]
EXPECTED = [[1.5, -2], [0, 0], [0.25, 1000], [0, 0]]


@pytest.fixture
def read_vector_file(tmp_path):
    def read_vector_file(name, text, entities=ENTITIES):
        content = text if isinstance(text, bytes) else text.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if ".gz" in name else content)
        return read_vectors(tmp_path / name, entities, "utf-8", [])

    return read_vector_file


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("v.tsv", "Port Elm\t0.25\t1e3\n007\t1.5\t-2\n7\t9\t9\n"),
        ("v.txt", "7\t9\t9\nPort Elm\t0.25\t1e3\n007\t1.5\t-2\n"),
        ("v.csv", "entity,x,y\nPort Elm,0.25,1000\n007,1.5,-2\n"),
        ("v.csv", "x,y,ID\n0.25,1000,Port Elm\n1.5,-2,007\n"),
        ("v.csv", ",0,1\nPort Elm,0.25,1000\n007,1.5,-2\n"),
        ("v.csv", ",entity,x,y\n0,Port Elm,0.25,1000\n1,007,1.5,-2\n"),
        ("v.csv", "entity,name,x,y\nPort Elm,Elm,0.25,1000\n007,Bond,1.5,-2\n"),
        ("v.csv", "\ufeffImages;;\r\n\r\nid;x;y\r\nPort Elm ;0,25;1.000\r\n007;1,5;−2\r\n"),
        ("v.txt", "3 2\nPort_Elm 0.25 1e3 \n007 1.5 -2 \nother 9 9 \n"),
        ("v.vec.gz", "\ufeff2 2\r\nPort_Elm 0.25 1000\r\n\r\n007 1.5 -2\r\n"),
        ("glove.txt", "007 1.5 -2\nPort_Elm 0.25 1000\n"),
    ],
)
def test_text_formats_give_same_aligned_vectors(read_vector_file, name, text):
    vectors = read_vector_file(name, text)
    assert vectors.dtype == np.float32
    assert vectors.tolist() == EXPECTED


def test_npz_and_parquet_give_aligned_vectors(tmp_path):
    names, values = ["Port\u00a0Elm", "007"], [[0.25, 1000], [1.5, -2]]
    np.savez(tmp_path / "v.npz", names=names, vectors=values)
    pd.DataFrame(values, index=names).to_parquet(tmp_path / "v.parquet")
    assert read_vectors(tmp_path / "v.npz", ENTITIES, "utf-8", []).tolist() == EXPECTED
    assert read_vectors(tmp_path / "v.parquet", ENTITIES, "utf-8", []).tolist() == EXPECTED


@pytest.mark.parametrize("text", ["0,5,6\n1,7,8\n", "id,0,1\n0,5,6\n1,7,8\n", "0 5 6\n1 7 8\n"])
def test_integer_entity_ids_are_not_read_as_index_or_header(read_vector_file, text):
    assert read_vector_file("v.txt", text, ["0", "1"]).tolist() == [[5, 6], [7, 8]]


def test_encode_tokens_keeps_names_distinct():
    assert encode_tokens(["a b", "a_b", "a_b_", "c d"]) == ["a_b__", "a_b", "a_b_", "c_d"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("v.csv", "007,1,2\nNA,3,red\n", "line 2: the vector of 'NA' contains 'red'"),
        ("v.csv", "007,red,2\nNA,3,4\n", "line 1: the vector of '007' contains 'red'"),
        ("v.csv", "007,1,2\nNA,3\n", "line 2: the vector of 'NA' lacks a value"),
        ("v.csv", "007,1,2\nNA,3,nan\n", "line 2: .* contains 'nan'"),
        ("v.csv", "007,1,2\nNA,3,1e39\n", "line 2: .* not a finite 32-bit number"),
        ("v.csv", "007,1,2\n,3,4\n", "line 2: the entity is missing"),
        ("v.csv", "Zoë,1,2\nZoe\u0308,3,4\n", "line 2: 'Zoë' already has a vector .*line 1"),
        ("v.csv", "id,x\nq,1\n", r"none of its names \('q'\) is an entity"),
        ("v.csv", "007;1,234;2\nNA;3;4\n", "line 1: cannot tell what the comma in '1,234'"),
        ("v.csv", "entity,x\n", "has no vectors"),
        ("v.txt", "", "has no vectors"),
        ("v.txt", "2 2\n007 1 2\nNA inf 4\n", "line 3: the vector of 'NA' contains inf"),
        ("v.txt", "2 2\n007 1 2\nPort Elm 3 4\n", "line 3: .* contains 'Elm'"),
        ("v.txt", "2 2\n007 1 2\nNA 3\n", "line 3: expected 2 numbers after 'NA' and found 1"),
        ("v.txt", "2 3\n007 1 2\nNA 3 4\n", "line 2: expected 3 numbers"),
        ("v.txt", "3 2\n007 1 2\n", "declares 3 vectors, but 1 follow"),
        ("v.bin", b"1 2\n007 \x80\xff\x80\xff", "binary format is not supported"),
        ("v.npy", b"\x93NUMPY", "not an archive of names and vectors"),
    ],
)
def test_invalid_text_error_names_line_and_cause(read_vector_file, name, text, message):
    with pytest.raises(GnnlitError, match=message):
        read_vector_file(name, text)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"names": np.array(["NA"], object), "vectors": [[1.0]]}, "Object arrays cannot be loaded"),
        ({"vectors": [[1.0]]}, "names is not a file in the archive"),
        ({"names": ["NA"], "vectors": [[1.0], [2.0]]}, "a row of numbers for each name"),
        ({"names": ["NA"], "vectors": [["red"]]}, "a row of numbers for each name"),
        ({"names": ["NA"], "vectors": [[np.nan]]}, "index 0: the vector of 'NA' contains nan"),
    ],
)
def test_invalid_archive_is_rejected(tmp_path, arrays, message):
    np.savez(tmp_path / "v.npz", **arrays)
    with pytest.raises(GnnlitError, match=message):
        read_vectors(tmp_path / "v.npz", ENTITIES, "utf-8", [])


FRAME = pd.DataFrame([[0.25, 1000], [1.5, -2]], index=["Port Elm", "007"])


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype("Float64"),
        FRAME.assign(name="ignored"),
        FRAME.reset_index(),
        FRAME.assign(id=FRAME.index).set_axis([8, 3]),
        pd.Series(FRAME.to_numpy().tolist(), FRAME.index),
    ],
)
def test_data_frame_is_aligned_by_name(frame):
    assert load_vectors(frame, ENTITIES, "utf-8", []).tolist() == EXPECTED


def test_integer_index_names_numbered_entities():
    entities = sorted(map(str, range(12)))
    frame = pd.DataFrame({"x": range(12)})
    for source in (frame, frame[::-1], frame.set_axis(frame.index.astype(float))):
        assert load_vectors(source, entities, "utf-8", [])[:, 0].tolist() == list(
            map(int, entities)
        )


def test_data_frame_with_default_index_is_in_entity_order():
    assert load_vectors(pd.DataFrame(EXPECTED), ENTITIES, "utf-8", []).tolist() == EXPECTED
    assert load_vectors(pd.DataFrame([[5], [6]]), ["1", "2"], "utf-8", []).tolist() == [[5], [6]]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.set_axis(["x", "y"]), r"none of its names \('x', 'y'\)"),
        (FRAME.set_axis(["NA", "NA"]), "row 2: 'NA' already has a vector"),
        (FRAME.assign(colour="red"), "not numbers"),
        (FRAME.replace(1.5, np.nan), "row 2: the vector of '007' contains nan"),
        (FRAME.set_index(0, append=True), "2 index levels"),
        (FRAME[:0], "has 0 rows"),
    ],
)
def test_invalid_data_frame_is_rejected(frame, message):
    with pytest.raises(GnnlitError, match=message):
        load_vectors(frame, ENTITIES, "utf-8", [])


@pytest.mark.parametrize("label", ["node_id", "entity_id", "userId"])
def test_integer_id_column_names_entities(label):
    frame = pd.DataFrame({label: [2, 0, 1], "x": [2.5, 0.5, 1.5]})
    assert load_vectors(frame, ["0", "1", "2"], "utf-8", []).tolist() == [[0.5], [1.5], [2.5]]


def test_index_named_entity_takes_precedence_over_id_column():
    frame = FRAME.rename_axis("entity").assign(id=[0, 1])
    assert load_vectors(frame, ENTITIES, "utf-8", []).tolist() == EXPECTED


def test_reordered_integer_index_that_names_no_entity_is_ignored():
    frame = pd.DataFrame(EXPECTED, index=[5, 0, 2, 1])
    assert load_vectors(frame, ENTITIES, "utf-8", []).tolist() == EXPECTED
