"""Related tables and their keys, from a database, a directory, a workbook or data frames."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from gnnlit.data import load_graph
from gnnlit.errors import GnnlitError

LIBRARY_SQL = """
    CREATE TABLE Staff (StaffId INTEGER PRIMARY KEY, Name TEXT, ReportsTo INTEGER REFERENCES staff);
    CREATE TABLE Book (
        BookId INTEGER PRIMARY KEY, Title TEXT, Price REAL, Printed DATE, Shelf TEXT,
        BuyerId INTEGER REFERENCES Staff (StaffId)
    );
    CREATE TABLE Topic (TopicId INTEGER PRIMARY KEY, TopicName TEXT);
    CREATE TABLE BookTopic (
        BookId INTEGER REFERENCES Book, TopicId INTEGER REFERENCES Topic,
        PRIMARY KEY (BookId, TopicId)
    );
    INSERT INTO Staff VALUES (1, 'Ida', NULL), (2, 'Jon', 1);
    INSERT INTO Book VALUES
        (1, 'Tides', 9.125, '2001-01-01', '00417', 2),
        (2, 'Åsa', NULL, '1999-01-01', '10417', NULL);
    INSERT INTO Topic VALUES (1, 'sea'), (2, 'sky'), (3, 'unused');
    INSERT INTO BookTopic VALUES (1, 1), (1, 2), (2, 2);
"""
TRIPLES = {
    ("Staff/2", "Staff.ReportsTo", "Staff/1"),
    ("Book/1", "Book.BuyerId", "Staff/2"),
    ("Book/1", "BookTopic", "Topic/1"),
    ("Book/1", "BookTopic", "Topic/2"),
    ("Book/2", "BookTopic", "Topic/2"),
}


@pytest.fixture
def create_database(tmp_path):
    def create_database(script, name="a #1.sqlite"):
        with closing(sqlite3.connect(tmp_path / name)) as connection:
            connection.executescript(script)
        return tmp_path / name

    return create_database


@pytest.fixture
def load_related_triples(get_triples):
    """Load tables that are given as dictionaries of columns, and return the named triples."""

    def load_related_triples(key=(), **tables):
        frames = {name: pd.DataFrame(columns) for name, columns in tables.items()}
        return get_triples(load_graph(frames, key=key, holdout=0))

    return load_related_triples


@pytest.mark.parametrize(
    "source_format", ["sqlite", "compressed", "no schema", "frames", "csv", "parquet", "xlsx"]
)
def test_every_storage_format_gives_same_graph(
    create_database, tmp_path, write_file, get_triples, source_format
):
    source = create_database(LIBRARY_SQL)
    with closing(sqlite3.connect(source)) as connection:
        names = ("Staff", "Book", "Topic", "BookTopic")
        frames = {name: pd.read_sql(f"SELECT * FROM {name}", connection) for name in names}
    if source_format == "compressed":
        source = write_file("library.db.gz", source.read_bytes())
    elif source_format == "frames":
        source = frames
    elif source_format == "no schema":
        with closing(sqlite3.connect(source := tmp_path / "bare")) as connection:
            for name, frame in frames.items():
                frame.to_sql(name, connection, index=False)
    elif source_format == "xlsx":
        with pd.ExcelWriter(source := tmp_path / "library.xlsx") as workbook:
            for name, frame in frames.items():
                frame.to_excel(workbook, sheet_name=name, index=False, startrow=2, startcol=1)
    elif source_format != "sqlite":
        (source := tmp_path / "tables").mkdir()
        for name, frame in frames.items():
            write_frame = frame.to_csv if source_format == "csv" else frame.to_parquet
            write_frame(source / f"{name}.{source_format}")

    graph = load_graph(source, holdout=0)
    assert get_triples(graph) == TRIPLES
    assert graph.names == ["Tides", "Åsa", "Ida", "Jon", "sea", "sky", "unused"]
    assert graph.literals.attributes == ["Book.Price", "Book.Printed"]
    assert graph.literals.numbers[0].tolist() == [9.125, 2001]
    assert graph.literals.categories["Book.Shelf"].values == ["00417", "10417"]
    assert "Staff: key StaffId, ReportsTo -> Staff" in graph.notes[0]


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_database_is_not_modified(create_database, journal):
    path = create_database(f"PRAGMA journal_mode = {journal}; {LIBRARY_SQL}")
    original_bytes = path.read_bytes()
    load_graph(path, holdout=0)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], original_bytes)


def test_sqlite_composite_keys_quoted_names_and_dangling_references(create_database, get_triples):
    path = create_database("""
        CREATE TABLE "a ""room" (floor INT, door INT, code TEXT UNIQUE, PRIMARY KEY (floor, door));
        CREATE TABLE desk (
            floor INT, door INT, spare TEXT REFERENCES "a ""room" (code),
            gone INT REFERENCES absent,
            photo BLOB, tidy BOOLEAN, age, FOREIGN KEY (floor, door) REFERENCES "a ""room",
            FOREIGN KEY (age) REFERENCES empty
        );
        CREATE TABLE empty (id INTEGER PRIMARY KEY);
        CREATE VIEW again AS SELECT * FROM desk;
        INSERT INTO "a ""room" VALUES (1, 2, 'x');
        INSERT INTO desk VALUES (1, 2, 'x', 5, x'ff00', 1, NULL), (1, NULL, 'y', 5, NULL, 0, NULL);
    """)
    graph = load_graph(path, holdout=0)
    room = 'a "room/1/2'
    assert get_triples(graph) == {
        ("desk/1", "desk.floor+door", room),
        ("desk/1", "desk.spare", room),
    }
    assert graph.literals.categories["desk.tidy"].values == ["false", "true"]
    notes = "\n".join(graph.notes)
    assert "row 2: a \"room has no such row; left out 1 link of 'spare' ('y')" in notes
    assert "ignored 1 column ('photo')" in notes


def test_single_table_database_is_edge_list(create_database, get_triples):
    path = create_database("CREATE TABLE t (s, p, o); INSERT INTO t VALUES ('a', 'r', 7);")
    assert get_triples(load_graph(path, holdout=0)) == {("a", "r", "7")}


def test_foreign_keys_are_inferred_by_name_and_by_value(load_related_triples):
    actual = load_related_triples(
        countries={"code": ["FR", "IT"], "size": [1, 2]},
        teams={"id": [1, 2], "origin": ["IT", "FR"]},
        matches={"id": [1], "home_team_id": [2], "goals": [1], "parent_id": [1]},
    )
    assert actual == {
        ("teams/1", "teams.origin", "countries/IT"),
        ("teams/2", "teams.origin", "countries/FR"),
        ("matches/1", "matches.home_team_id", "teams/2"),
        ("matches/1", "matches.parent_id", "matches/1"),
    }


def test_junction_table_can_have_id_or_weight(load_related_triples):
    actual = load_related_triples(
        users={"id": [1, 2], "age": [2, 1]},
        films={"filmId": [1, 2], "year": [1999, 2001]},
        ratings={"user_id": [1, 1], "filmId": [1, 2], "rating": [4, 5]},
        follows={"id": [1], "follower_id": [2], "followee_id": [1]},
    )
    assert actual == {
        ("users/1", "ratings", "films/1"),
        ("users/1", "ratings", "films/2"),
        ("users/2", "follows", "users/1"),
    }


def test_numeric_foreign_key_needs_significant_match(load_related_triples):
    actual = load_related_triples(
        carriers={"id": [1, 2, 3], "fleet": [9, 9, 9]},
        depots={"id": [501, 502, 503, 504], "size": [1, 1, 1, 1]},
        parcels={"id": [1, 2, 3], "via": [3, 1, 2], "start": [501, 502, 504], "parcel_number": 1},
    )
    assert {relation for _, relation, _ in actual} == {"parcels.via", "parcels.start"}


@pytest.mark.parametrize(
    "endpoint_names", [("user1", "user2"), ("user_a_id", "user_b_id"), ("home", "away")]
)
def test_both_endpoints_can_reference_one_table(load_related_triples, endpoint_names):
    pairs = [(number, (number + 1) % 11) for number in range(12)]
    games = dict(zip(endpoint_names, zip(*pairs, strict=True), strict=True)) | {
        "goals": [1, 2, 3] * 4
    }
    actual = load_related_triples(users={"id": range(12), "age": 30}, games=games)
    assert actual == {(f"users/{head}", "games", f"users/{tail}") for head, tail in pairs}


def test_table_can_reference_itself(write_file, get_triples):
    directory = write_file("data/staff.csv", "id,name,led_by\n1,Ida,\n2,Jon,1\n").parent
    graph = load_graph(directory, key="staff.led_by=staff", holdout=0)
    assert get_triples(graph) == {("staff/2", "staff.led_by", "staff/1")}


def test_junction_table_can_imply_entity_table(load_related_triples):
    actual = load_related_triples(
        films={"id": [1, 2], "year": [5, 6]}, ratings={"userId": [1, 1], "filmId": [1, 2]}
    )
    assert actual == {("user/1", "ratings", "films/1"), ("user/1", "ratings", "films/2")}


def test_list_of_foreign_keys_gives_edge_per_item(load_related_triples):
    actual = load_related_triples(
        tags={"id": [1, 2], "name": ["x", "y"]}, posts={"id": [9], "tag_ids": [[1, 2]]}
    )
    assert actual == {
        ("posts/9", "posts.tag_ids", "tags/1"),
        ("posts/9", "posts.tag_ids", "tags/2"),
    }


def test_ambiguous_foreign_key_is_rejected_until_key_is_given(load_related_triples):
    tables = {
        "shops": {"id": [1, 2], "size": [5, 6]},
        "farms": {"id": [1, 2], "size": [7, 8]},
        "goods": {"id": [8], "batch": ["b"], "origin_id": [2]},
    }
    with pytest.raises(GnnlitError, match=r"'shops' or 'farms'.*--key goods\.origin_id=shops"):
        load_related_triples(**tables)
    actual = load_related_triples(["goods.origin_id=Farms", "goods.batch"], **tables)
    assert actual == {("goods/b", "goods.origin_id", "farms/2")}
    with pytest.raises(GnnlitError, match="no column that refers to another table"):
        load_related_triples("goods.origin_id=", **tables)
    with pytest.raises(GnnlitError, match="there is no table 'barns'"):
        load_related_triples("goods.origin_id=barns", **tables)


def test_declared_foreign_key_can_be_disabled(create_database):
    graph = load_graph(create_database(LIBRARY_SQL), key="Book.BuyerId=", holdout=0)
    assert graph.relations == ["BookTopic", "Staff.ReportsTo"]


def test_duplicate_primary_key_error_names_row(load_related_triples):
    with pytest.raises(
        GnnlitError, match=r"row 2: another row already has the 'id' '1'.*--key a\.COLUMN"
    ):
        load_related_triples(a={"id": [1, 1], "x": [1, 2]}, b={"id": [5], "a_id": [1]})


def test_primary_key_called_name_gives_display_names():
    cities = pd.DataFrame({"name": ["Graz", "Linz", "Bern"], "country": ["AT", "AT", "CH"]})
    countries = pd.DataFrame({"code": ["AT", "CH"], "area": [84, 41]})
    graph = load_graph({"Cities": cities, "Countries": countries}, holdout=0)
    display_names = dict(zip(graph.entities, graph.names, strict=True))
    assert (display_names["Cities/Graz"], display_names["Countries/AT"]) == ("Graz", "Countries/AT")


SEASON_TABLES = {
    "teams": {"yearID": [2001, 2001, 2002, 2002], "teamID": ["A", "B"] * 2, "won": [9, 7, 5, 3]},
    "people": {"playerID": ["ida", "jon"], "height": [170, 180]},
    "played": {"playerID": ["ida", "jon"], "teamID": ["B", "B"], "yearID": [2001, 2002]},
}
PLAYED_TRIPLES = {
    ("people/ida", "played", "teams/2001/B"),
    ("people/jon", "played", "teams/2002/B"),
}


@pytest.mark.parametrize("key", [(), "teams.yearID+teamID", ["teams.yearID", "teams.teamID"]])
def test_composite_key_and_its_references_are_inferred(load_related_triples, key):
    assert load_related_triples(key, **SEASON_TABLES) == PLAYED_TRIPLES


def test_composite_foreign_key_can_be_declared_or_disabled(load_related_triples):
    finals = {"id": [1], "season": [2002], "winner": ["A"]}
    winner_triple = ("finals/1", "finals.season+winner", "teams/2002/A")
    assert load_related_triples("finals.season+winner=teams", finals=finals, **SEASON_TABLES) == {
        winner_triple,
        *PLAYED_TRIPLES,
    }
    with pytest.raises(GnnlitError, match=r"key has 2 columns.*--key finals\.A\+B=teams"):
        load_related_triples("finals.winner=teams", finals=finals, **SEASON_TABLES)
    actual = load_related_triples("played.teamID+yearID=", **SEASON_TABLES)
    assert {relation for _, relation, _ in actual} == {"played.playerID"}


def test_rare_duplicate_id_is_not_extended_to_composite_key(load_related_triples):
    orders = {"order_id": [1, 2, 3, 3], "shop_id": [1, 1, 1, 2]}
    with pytest.raises(GnnlitError, match="row 4: another row already has the 'order_id' '3'"):
        load_related_triples(orders=orders, shops={"id": [1, 2], "size": [5, 6]})


@pytest.mark.parametrize("copy_name", ["archiveID", "archive_playerID"])
def test_copy_of_primary_key_is_not_self_reference(load_related_triples, copy_name):
    people = SEASON_TABLES["people"] | {copy_name: ["ida", "jon"]}
    assert load_related_triples(**SEASON_TABLES | {"people": people}) == PLAYED_TRIPLES


def test_no_table_is_implied_among_several_unresolved_ids(load_related_triples):
    prizes = {"playerID": ["ida", "jon"], "awardID": ["cup", "cap"], "yearID": [2001, 2001]}
    assert load_related_triples(people=SEASON_TABLES["people"], prizes=prizes) == {
        ("prizes/1", "prizes.playerID", "people/ida"),
        ("prizes/2", "prizes.playerID", "people/jon"),
    }


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ({"nameLast": ["Berg", "Dahl"], "nameFirst": ["Ida", None]}, ["Ida Berg", "Dahl"]),
        ({"first_name": "Ida", "surname": ["Berg", None], "title": "Dr"}, ["Ida Berg", "Ida"]),
        ({"name_full": ["Ida B.", None]}, ["Ida B.", "people/jon"]),
        ({"playerName": ["Ida", "Jon"]}, ["Ida", "Jon"]),
        ({"full_name": ["Ida B.", "Jon D."], "name": ["Ida", "Jon"]}, ["Ida", "Jon"]),
        ({"last_name": ["Berg", "Dahl"], "teamName": ["A", "B"]}, ["people/ida", "people/jon"]),
    ],
)
def test_display_names_come_from_name_columns(columns, names):
    tables = SEASON_TABLES | {"people": SEASON_TABLES["people"] | columns}
    graph = load_graph({name: pd.DataFrame(columns) for name, columns in tables.items()}, holdout=0)
    assert graph.names[:2] == names


def test_shared_key_belongs_to_larger_table(load_related_triples):
    actual = load_related_triples(
        contracts={"playerID": ["jon"], "salary": [5]}, people=SEASON_TABLES["people"]
    )
    assert actual == {("contracts/1", "contracts.playerID", "people/jon")}


def test_dangling_reference_creates_entity_and_flight_number_is_attribute(get_triples):
    flights = {
        "id": [1, 2, 3, 4, 5],
        "flight": [3, 1, 2, 4, 977],
        "from_airport": ["JFK", "JFK", "LAX", "SJU", "LAX"],
        "to_airport": ["LAX", "SJU", "JFK", "ORD", "0"],
    }
    airports = pd.DataFrame({"code": ["JFK", "LAX", "ORD"], "altitude": [13, 126, 668]})
    graph = load_graph({"flights": pd.DataFrame(flights), "airports": airports}, holdout=0)
    assert {
        triple for triple in get_triples(graph) if not triple[2].endswith(("JFK", "LAX", "ORD"))
    } == {
        ("flights/4", "flights.from_airport", "airports/SJU"),
        ("flights/2", "flights.to_airport", "airports/SJU"),
    }
    assert len(graph.entities) == 9
    assert graph.literals.kinds["flights.flight"] == "number"
    notes = "\n".join(graph.notes)
    assert "kept 1 link of 'to_airport' ('SJU')" in notes
    assert "left out 1 link of 'to_airport' ('0')" in notes


def load_tables(**tables):
    return load_graph({name: pd.DataFrame(columns) for name, columns in tables.items()}, holdout=0)


def test_row_id_columns_do_not_link_tables():
    graph = load_tables(
        shops={"row_id": [1, 2, 3], "size": [5.5, 6, 7], "city_id": [1, 2, 1]},
        schools={"row_id": [1, 2, 3, 4], "pupils": [50, 60, 70, 80], "city_id": [1, 2, 1, 2]},
        cities={"id": [1, 2], "name": ["a", "b"]},
    )
    assert graph.relations == ["schools.city_id", "shops.city_id"]


def test_id_named_after_its_table_is_self_reference(get_triples):
    graph = load_tables(
        comments={"id": [1, 2, 3, 4], "comment_id": [None, 1, 1, 2], "user_id": [1, 2, 1, 2]},
        users={"id": [1, 2], "name": ["a", "b"]},
    )
    assert ("comments/4", "comments.comment_id", "comments/2") in get_triples(graph)


@pytest.mark.parametrize("null_marker", [None, "NULL", "?", "unknown"])
def test_null_marker_in_composite_key_creates_no_entity(null_marker, get_triples):
    years = [2001, 2001, 2002, 2002]
    graph = load_tables(
        teams={"yearID": years, "teamID": list("ABAB"), "won": [9, 7, 5, 3]},
        games={
            "id": [1, 2, 3, 4, 5],
            "yearID": [*(f"{year}.0" for year in years), null_marker],
            "teamID": list("ABABA"),
        },
    )
    seasons = {"teams/2001/A", "teams/2001/B", "teams/2002/A", "teams/2002/B"}
    assert {tail for _, _, tail in get_triples(graph)} == seasons


def test_composite_key_column_does_not_reference_other_table():
    graph = load_tables(
        orders={"order_id": [1, 1, 2, 2, 3, 3], "product_id": [1, 2, 3, 4, 1, 3], "n": range(6)},
        products={"id": [1, 2, 3, 4], "price": [1.5] * 4},
    )
    assert graph.relations == ["orders.product_id"]


def test_null_first_name_is_omitted_from_display_name():
    graph = load_tables(
        people={"id": [1], "first_name": ["NULL"], "last_name": ["Berg"], "city_id": [1]},
        cities={"id": [1], "name": ["Oslo"]},
    )
    assert graph.names == ["Oslo", "Berg"]


def test_graph_records_primary_key_of_each_entity_table():
    graph = load_tables(contracts={"playerID": ["jon"], "salary": [5]}, **SEASON_TABLES)
    assert graph.table_keys == {
        "contracts": (),
        "teams": ("yearID", "teamID"),
        "people": ("playerID",),
    }
    assert graph.with_valid().table_keys == graph.table_keys
    assert load_graph([("a", "r", "b")], holdout=0).table_keys == {}
