"""Normalisation of entity, column and table names."""

import re
import unicodedata

_INVISIBLE_PATTERN = re.compile("[\0\ufeff\u200b]")
_SPACE_PATTERN = re.compile(r"\r\n|\s")
_IRI_PATTERN = re.compile(r"<?(?:[a-z][a-z0-9+.-]*://|urn:).*[/#:]([^/#:>]+)/?>?", re.IGNORECASE)


def normalise_name(text: str) -> str:
    """Compose accents (NFC), make every kind of white space a plain space, and trim the ends.

    NULs, byte-order marks and zero-width spaces are removed. Letter case is kept.
    """
    return unicodedata.normalize(
        "NFC", _SPACE_PATTERN.sub(" ", _INVISIBLE_PATTERN.sub("", text))
    ).strip()


def get_local_name(identifier: str) -> str:
    """Return the last segment of an IRI, or `identifier` unchanged if it is no IRI."""
    iri = _IRI_PATTERN.fullmatch(identifier)
    return iri[1] if iri else identifier


def normalise_column_name(cell: str) -> str:
    """Keep the letters and digits, in lower case: '# Source-ID' gives 'sourceid'."""
    return re.sub(r"[\W_]", "", cell.lower())


def list_singular_forms(table: str) -> set[str]:
    """Return the normalised name of `table` and its possible singulars: 'Cities' gives 'city'."""
    word = normalise_column_name(table)
    suffix_rules = (
        ("s", ""),
        ("es", ""),
        ("ies", "y"),
        ("people", "person"),
        ("children", "child"),
    )
    return {word} | {
        word.removesuffix(plural) + singular
        for plural, singular in suffix_rules
        if word.endswith(plural)
    }
