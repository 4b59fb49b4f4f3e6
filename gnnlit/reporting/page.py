"""Computing the sections of a report, and rendering them with its Jinja template."""

import os
from pathlib import Path
from typing import Any

import jinja2

from gnnlit.errors import GnnlitError
from gnnlit.inference.run import Run
from gnnlit.reporting import importance
from gnnlit.reporting.calibration import compute_reliability_diagram
from gnnlit.reporting.curves import plot_learning_curves
from gnnlit.reporting.entity_map import build_entity_map
from gnnlit.reporting.findings import explain_top_links, find_suspect_triples, has_auditable_size
from gnnlit.reporting.proposals import propose_links
from gnnlit.reporting.samples import sample_predictions
from gnnlit.reporting.signals import compute_mean_attributions
from gnnlit.utils.escaping import escape_control_characters
from gnnlit.utils.files import write_output_files
from gnnlit.utils.formatting import format_count, format_duration
from gnnlit.utils.names import get_local_name


def report(run: Run, out: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> Path:
    """Write the HTML report to the file `out`, by default RUN/report.html, and return its path."""
    if not run.state.is_saved:
        raise GnnlitError(
            "A report describes the run as trained. Pass it without new entities or another graph."
        )
    path = run.path / "report.html" if out is None else Path(out).expanduser()
    with write_output_files([path], overwrite) as (temporary_path,):
        context = _build_evaluation_context(run.measured) | _build_findings_context(run)
        temporary_path.write_text(_load_template().render(context), encoding="utf-8")
    return path


def _build_findings_context(run: Run) -> dict[str, Any]:
    """Compute the template variables for new links and suspect triples, with the final model."""
    proposals = propose_links(run.state)
    should_audit = has_auditable_size(run)
    return {
        "proposals": proposals,
        "links": explain_top_links(run, proposals),
        "has_auditable_size": should_audit,
        "suspects": find_suspect_triples(run) if should_audit else None,
    }


def _build_evaluation_context(run: Run) -> dict[str, Any]:
    """Compute the template variables that describe and evaluate the model.

    Args:
        run: A run whose model was not trained on the held-out triples, such as `Run.measured`.
    """
    metrics = run.metrics
    split = next((name for name in ("test", "valid") if len(run.triples[name])), None)
    features = importance.list_input_features(run)
    return {
        "run": run,
        "source": Path(run.state.directory.read_manifest().source).name,
        "metrics": metrics,
        "split": split,
        "curves": plot_learning_curves(metrics["history"], metrics["best_epoch"]),
        "relations": run.evaluate_relations(split).to_dict("records") if split else [],
        "calibration": compute_reliability_diagram(run),
        "signals": compute_mean_attributions(run, split) if split and run.is_ranked else None,
        "feature_count": len(features),
        "importances": importance.compute_permutation_importance(run, features),
        "importance_triple_count": min(importance.MAX_TRIPLES, len(run.triples["valid"])),
        "map": build_entity_map(run),
        "samples": sample_predictions(run, split) if split else [],
    }


def _load_template() -> jinja2.Template:
    """Load the report's template, which escapes HTML and control characters in every value."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        # `Markup`, a subclass of str, must pass unchanged or it would lose its safe mark.
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_count": format_count,
        "format_duration": format_duration,
        "local_name": get_local_name,
    }
    return environment.get_template("page.html")
