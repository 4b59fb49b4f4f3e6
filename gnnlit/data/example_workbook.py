"""The tutorial's workbook: a subset of `world`, with some missing and some wrong cells."""

import pandas as pd

from gnnlit.data.catalogue import BUNDLED_DIRECTORY

CITIES_WITH_MISSING_VALUE = {
    "country": ["Basel", "Graz", "Lille", "Malmö", "Porto", "Trieste", "Vigo"],
    "timezone": ["Aachen", "Brno", "Cork", "Strasbourg"],
    "latitude": ["Bologna", "Leeds", "Toulouse"],
}
WRONG_COUNTRIES = {"Bremen": "Belgium", "Linz": "Poland", "Valencia": "Italy"}
CITY_WITH_SWAPPED_COORDINATES = "Munich"


def build_example_sheets() -> dict[str, pd.DataFrame]:
    """Build the sheets Cities, Countries and Borders from the European entities of `world`."""
    triples = pd.concat(map(_read_world_file, ("train", "valid", "test", "numerical_literals")))
    entities = triples.groupby(["id", "key"])["value"].first().unstack()
    countries = entities[entities["continent"] == "Europe"].drop("Russia")

    cities = entities[entities["country"].isin(countries.index)]
    cities = cities.rename(index=lambda name: name.rpartition(" (")[0])
    cities = cities.loc[~cities.index.duplicated(keep=False)]
    for column, names in CITIES_WITH_MISSING_VALUE.items():
        cities.loc[names, column] = None
    cities.update(pd.Series(WRONG_COUNTRIES, name="country"))
    coordinates = cities.loc[CITY_WITH_SWAPPED_COORDINATES, ["latitude", "longitude"]]
    cities.loc[CITY_WITH_SWAPPED_COORDINATES, ["longitude", "latitude"]] = coordinates.to_numpy()
    cities = cities[["country", "timezone", "latitude", "longitude", "population"]]

    borders = triples.loc[triples["key"] == "borders", ["id", "value"]]
    borders = borders[borders.isin(list(countries.index)).all(axis=1)]
    countries = countries[["currency", "population", "area"]]
    return {
        "Cities": cities.rename_axis("name").reset_index(),
        "Countries": countries.rename_axis("name").reset_index(),
        "Borders": borders.set_axis(["country", "neighbour"], axis=1).sort_values("country"),
    }


def _read_world_file(stem: str) -> pd.DataFrame:
    """Read a three-column file of the bundled `world` data set as the columns id, key, value."""
    path = BUNDLED_DIRECTORY / "world" / f"{stem}.txt"
    return pd.read_csv(path, sep="\t", names=["id", "key", "value"])
