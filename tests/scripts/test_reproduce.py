"""scripts/benchmarks/reproduce.py, on a small graph."""

import runpy
from functools import partial
from pathlib import Path

import gnnlit

SCRIPT = Path(__file__).parents[2] / "scripts" / "benchmarks" / "reproduce.py"


def test_rows_accumulate_across_calls(town, tmp_path, capsys):
    script = runpy.run_path(str(SCRIPT))
    settings = {"dim": 8, "epochs": 1, "device": "cpu"}
    main = partial(script["main"].__wrapped__, town, out=tmp_path, reading={}, settings=settings)
    main(model=["kbln"])
    assert "For Table 6, name some entities with --entity" in capsys.readouterr().out
    script["PAPER_ENTITIES"]["The oldest"] = "p48"
    main(model=["DistMult-LiteralE"])
    printed = capsys.readouterr().out
    for row, fusion in (("KBLN", "none"), ("DistMult-LiteralE", "gate")):
        run = gnnlit.load_run(tmp_path / row.lower())
        assert (run.settings.encoder, run.settings.fusion) == ("lookup", fusion)
        test = run.metrics["test"]
        assert f"| {row} | {test['mr']:.0f} | {test['mrr']:.3f} |" in printed
    assert "| ConvE | not run |" in printed
    assert "| The oldest | MTKGNN | not run |" in printed
    assert "| The oldest | Numbers only | p47; p46; p45 |" in printed
    main(model=["kbln"], entity=["Ida"])
    assert "| Ida | Numbers only | NA; null; nan |" in capsys.readouterr().out
