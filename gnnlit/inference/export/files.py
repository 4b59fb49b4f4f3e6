"""The `export` function: validation of its arguments, and dispatch to the writer of each format."""

import os
from pathlib import Path
from typing import Any

from gnnlit.errors import GnnlitError
from gnnlit.inference.export.links import new_links
from gnnlit.inference.export.ntriples import DEFAULT_BASE_IRI, validate_base_iri, write_ntriples
from gnnlit.inference.export.vectors import VECTOR_FORMATS
from gnnlit.inference.run import Run
from gnnlit.utils.choices import validate_choices
from gnnlit.utils.files import write_csv, write_output_files

LINK_FORMATS = ("csv", "nt")


class ExportedFiles(dict[Path, int]):
    """The row count of each written file.

    Attributes:
        expected: The expected number of true links, if the links have probabilities.
        is_truncated: Whether `top` cut the list of links.
        lowest_probability: That of the last link, if the links have probabilities.
    """

    expected: float | None = None
    is_truncated: bool = False
    lowest_probability: float | None = None


def export(
    run: Run,
    out: str | os.PathLike[str] | None = None,
    *,
    format: str = "npz",
    overwrite: bool = False,
    base_iri: str | None = None,
    **choice: Any,
) -> ExportedFiles:
    """Write embeddings or predicted links to the directory `out`, by default RUN/export.

    Args:
        format: npz, parquet or word2vec for the vectors of entities and of relations; csv or nt
            (N-Triples) for predicted links.
        overwrite: Replace files of the same names, which is otherwise an error.
        base_iri: In N-Triples, the prefix for an identifier that is not an IRI.
        choice: Arguments of `new_links`.

    Returns:
        The path of each file, with its row count.
    """
    output_directory = run.path / "export" if out is None else Path(out).expanduser()
    _validate_export_arguments(output_directory, format, base_iri, choice)
    if format in VECTOR_FORMATS:
        return _export_vectors(run, output_directory, format, overwrite)
    path = output_directory / f"links.{format}"
    with write_output_files([path], overwrite) as (temporary_path,):
        links = new_links(run, **choice)
        if format == "csv":
            write_csv(temporary_path, links)
        else:
            write_ntriples(temporary_path, links, base_iri or DEFAULT_BASE_IRI)
    exported_files = ExportedFiles({path: len(links)})
    exported_files.is_truncated = links.attrs["truncated"]
    if links["probability"].notna().any():
        exported_files.lowest_probability = links["probability"].min()
        exported_files.expected = links["probability"].sum()
    return exported_files


def _export_vectors(
    run: Run, output_directory: Path, format_name: str, overwrite: bool
) -> ExportedFiles:
    """Write one file of entity embeddings, and one of relation embeddings without reciprocals."""
    run.state.require_embeddings()
    suffix, write_vectors = VECTOR_FORMATS[format_name]
    relation_embeddings = run.scorer.decoder.relations[: run.scorer.relation_count]
    tables = {
        output_directory / f"entities{suffix}": (run.entities, run.scorer.entities),
        output_directory / f"relations{suffix}": (run.relations, relation_embeddings),
    }
    with write_output_files(list(tables), overwrite) as temporary_paths:
        for path, (vocabulary, vectors) in zip(temporary_paths, tables.values(), strict=True):
            write_vectors(path, vocabulary, vectors.detach().cpu().numpy())
    return ExportedFiles({path: len(vectors) for path, (_, vectors) in tables.items()})


def _validate_export_arguments(
    output_directory: Path, format_name: str, base_iri: str | None, link_options: dict[str, Any]
) -> None:
    """Raise GnnlitError for an unknown format, a file as the directory, or an unused option."""
    format_names = [*VECTOR_FORMATS, *LINK_FORMATS]
    validate_choices("format", format_name, format_names)
    if output_directory.suffix[1:] in (*format_names, "txt") and not output_directory.is_dir():
        raise GnnlitError(
            f"--out names a directory, but {output_directory} looks like a file. Give a directory, "
            "and choose the file format with --format."
        )
    if link_options and format_name in VECTOR_FORMATS:
        raise GnnlitError(
            f"The format {format_name} holds vectors, and {', '.join(link_options)} is for links. "
            "Add --format csv or nt."
        )
    if base_iri is not None:
        if format_name != "nt":
            raise GnnlitError(
                f"A base IRI is for N-Triples, but the format is {format_name}. Add --format nt."
            )
        validate_base_iri(base_iri)
