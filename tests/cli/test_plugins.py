"""The flags `--plugin` and `ablate --extra`."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

PLUGIN_SOURCE = """
from gnnlit.nn import Decoder, Lookup

class Shifted(Decoder, name="shifted"):
    def query(self, heads, relations):
        return heads + relations

class Plain(Lookup, name="plain"):
    pass
"""
SMALL_MODEL_FLAGS = ["--dim", 8, "--epochs", 1, "--device", "cpu"]
QUERY_FLAGS = ["--head", "Ida", "--relation", "goes to"]


@pytest.fixture
def train_result(run_cli, town, reset_plugins):
    """The result of training "run" with a plugin, which is then unregistered."""
    Path("my plugin.py").write_text(PLUGIN_SOURCE)
    flags = ["--plugin", "my plugin.py", "--decoder", "shifted", "--encoder", "plain"]
    result = run_cli("train", town, *flags, *SMALL_MODEL_FLAGS, "--out", "run")
    assert result.exit_status == 0, result.stderr
    reset_plugins()
    return result


def test_suggested_command_includes_plugin_flag(run_cli, train_result):
    command, expected_table = train_result.stdout.split("$ gnnlit ")[1].split("\n", 1)
    result = run_cli(*shlex.split(command))
    assert (result.exit_status, result.stdout) == (0, expected_table)


def test_code_in_run_directory_is_not_imported(run_cli, train_result):
    shutil.copy("my plugin.py", "run/shifted.py")
    result = run_cli("predict", "run", *QUERY_FLAGS)
    assert result.exit_status == 1
    assert "trained with the decoder 'shifted'" in result.stderr
    assert "give the file that defines it to --plugin" in result.stderr


def test_encoder_plugin_is_required_only_for_encoding(run_cli, train_result):
    Path("decoder.py").write_text(PLUGIN_SOURCE.split("class Plain")[0])
    assert run_cli("predict", "run", *QUERY_FLAGS, "--plugin", "decoder.py").exit_status == 0
    result = run_cli("report", "run", "--plugin", "decoder.py")
    assert result.exit_status == 1
    assert "trained with the encoder 'plain'" in result.stderr


def test_plugin_with_changed_parameter_shapes_is_rejected(run_cli, train_result):
    Path("wider.py").write_text(PLUGIN_SOURCE.replace("    def", "    relation_width = 2\n    def"))
    result = run_cli("predict", "run", *QUERY_FLAGS, "--plugin", "wider.py")
    assert result.exit_status == 1
    assert "do not fit the model" in result.stderr
    assert "size mismatch for relations" in result.stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "There is no Python file plugins/custom.py"),
        ("x = 1\ny = z\n", "custom.py, line 2: NameError: name 'z' is not defined"),
        ("x = 1\nclass\n", "SyntaxError: invalid syntax (custom.py, line 2)"),
        ("import sibling\n", "Choose from mp, lookup, rgcn, plain. For a custom class"),
    ],
)
def test_plugin_error_is_reported(run_cli, reset_plugins, source, message):
    Path("plugins").mkdir()
    Path("plugins/sibling.py").write_text(PLUGIN_SOURCE)
    if source:
        Path("plugins/custom.py").write_text(source)
    result = run_cli("train", "world", "--plugin", "plugins/custom.py", "--encoder", "other")
    assert result.exit_status == 1
    assert message in result.stderr


def test_extra_variant_values_are_parsed_like_flags(run_cli, town):
    spec = "custom:modalities=numbers,text,batch-size=50,reciprocal=false"
    flags = ["--variants", "", "--extra", spec, "--seeds", 1, "--out", "study"]
    assert run_cli("ablate", town, *SMALL_MODEL_FLAGS, *flags).exit_status == 0
    settings = json.loads(Path("study/custom-0/metrics.json").read_text())["settings"]
    values = [settings[name] for name in ("modalities", "batch_size", "reciprocal")]
    assert values == [["numbers", "text"], 50, False]


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        (["encoder=rgcn"], "--extra takes NAME:SETTING=VALUE"),
        (["deep:rgcn"], "--extra takes NAME:SETTING=VALUE"),
        (["deep:layer=2"], "Did you mean 'layers'?"),
        (["deep:layers=2", "deep:layers=3"], "Two variants are called 'deep'"),
    ],
)
def test_invalid_extra_variant_is_rejected(run_cli, specs, message):
    result = run_cli("ablate", "world", *(f"--extra={spec}" for spec in specs))
    assert result.exit_status == 1
    assert message in result.stderr
