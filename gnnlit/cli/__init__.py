"""The `gnnlit` command line. Each subcommand is a module that defers its slow imports."""

import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import typer
from typer.main import get_command

from gnnlit.cli.commands import (
    ablate,
    audit,
    evaluate,
    example,
    explain,
    export,
    fill,
    inspect,
    neighbors,
    predict,
    procedural,
    report,
    score,
    serve,
    train,
    tune,
    update,
)
from gnnlit.cli.flags import add_flag_groups, build_setting_flags
from gnnlit.cli.plugins import add_plugin_flag, import_plugin
from gnnlit.errors import GnnlitError
from gnnlit.process import keep_freed_memory, tuned_environment
from gnnlit.utils.escaping import configure_stdout_encoding
from gnnlit.utils.logs import log_warnings_to_stderr
from gnnlit.utils.progress import report_status, use_progress

# The docstring of each function is the help text of its subcommand.
COMMANDS: dict[str, Callable[..., None]] = {
    "train": train.train_model,
    "update": update.update_run,
    "tune": tune.tune_settings,
    "evaluate": evaluate.evaluate_run,
    "predict": predict.predict_answers,
    "score": score.score_triples,
    "explain": explain.explain_triple,
    "fill": fill.impute_literals,
    "audit": audit.audit_run,
    "neighbors": neighbors.list_neighbors,
    "inspect": inspect.inspect_data,
    "ablate": ablate.run_ablation,
    "export": export.export_run,
    "report": report.write_report,
    "serve": serve.serve_run,
    "procedural": procedural.run_procedural_study,
    "example": example.write_example_workbook,
}
COMMANDS_WITH_SETTINGS = ("train", "tune", "inspect", "ablate")


def create_app(command_names: Iterable[str] = COMMANDS) -> typer.Typer:
    """Create the Typer application, with a flag for every setting that is registered so far."""
    app = typer.Typer(
        help="Link prediction on knowledge graphs with literals.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in command_names:
        command = COMMANDS[name]
        if name in COMMANDS_WITH_SETTINGS:
            command = add_flag_groups(settings=build_setting_flags())(command)
        app.command(name)(add_plugin_flag(command))
    return app


@tuned_environment()
def main(arguments: Sequence[str] | None = None) -> None:
    """Run a subcommand and exit. A user error prints one message, with exit status 1.

    Args:
        arguments: The command line without the program's name; `sys.argv[1:]` by default.
    """
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    with use_progress(True):
        try:
            _import_components(arguments)
            create_app()(arguments, prog_name="gnnlit")
        except (GnnlitError, OSError) as error:
            report_status(_format_error(error))
            sys.exit(1)


def run_command() -> None:
    """Configure the process-wide allocator, output encoding and logging, and call `main`.

    This is the console entry point. Unlike a program that calls `main`, it owns the process.
    """
    keep_freed_memory()
    configure_stdout_encoding()
    log_warnings_to_stderr()
    main()


def _import_components(arguments: list[str]) -> None:
    """Import the plugins and built-in components that may define flags used in `arguments`.

    A lenient first parse finds the `--plugin` files and any unrecognised flags. The built-in
    components load PyTorch, so they are imported only if there is an unrecognised flag.
    """
    if not arguments or arguments[0] not in COMMANDS:
        return
    command_name, *command_arguments = arguments
    context = get_command(create_app([command_name])).make_context(
        "gnnlit",
        command_arguments,
        help_option_names=[],
        resilient_parsing=True,
        ignore_unknown_options=True,
    )
    for path in context.params["plugin"] or ():
        import_plugin(Path(path).expanduser())
    # An unrecognised flag that precedes DATA is parsed as DATA.
    unparsed = [*context.args, context.params.get("data") or ""]
    has_unknown_flag = any(argument.startswith("-") for argument in unparsed)
    if has_unknown_flag and command_name in COMMANDS_WITH_SETTINGS:
        import gnnlit.parts  # noqa: F401


def _format_error(error: Exception) -> str:
    """Format `error` and its notes for the terminal, without a traceback or an errno."""
    message = str(error)
    if isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror}."
    return "\n".join([f"Error: {message}", *getattr(error, "__notes__", [])])
