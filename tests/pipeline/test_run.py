import re

import pytest

from pipeline.config import read_recipe
from pipeline.models.model import DialogueModel
from pipeline.stages import evaluate
from pipeline.stages.tables import read_table


def test_run_reports_the_grounding_control_and_does_nothing_twice(imported, corpus, monkeypatch):
    report = imported.json("run", *corpus.training)
    assert report["answers"] == 18
    assert report["CIDEr"] > report["other"]["CIDEr"] + 1
    monkeypatch.delattr(DialogueModel, "__init__")
    monkeypatch.delattr(evaluate, "evaluate")
    assert re.search("real videos +shuffled videos", imported("run", *corpus.training).stdout)


def test_a_table_runs_what_it_can_and_prints_it_beside_the_paper(cli, corpus):
    shown = cli("run", "--table", "table1", *corpus.training, "--max-steps", 10).stdout
    assert re.search(r"text only, RLM +paper +0\.747 .* 1\.261\n +ours +0\.\d{3} ", shown)
    assert shown.count("not run: no features") == 5


def test_rows_that_share_a_run_have_the_same_training_settings():
    runs = {}
    for name in ("table1", "table2", "table3", "table4"):
        table, recipes = read_table(name)
        for row, recipe in zip(table.rows, recipes, strict=True):
            assert runs.setdefault(row.run, recipe.train_settings()) == recipe.train_settings()
    assert len(runs) == 11


def test_the_text_only_table_of_histories_shares_the_run_of_its_recipe():
    table, recipes = read_table("table3-text")
    settings = {row.run: recipe.train_settings() for row, recipe in zip(table.rows, recipes, strict=True)}
    assert [(it.history, it.uses_video) for it in settings.values()] == [(0, False), (1, False), (3, False), (9, False)]
    assert settings["dstc7-gpt2"] == read_recipe("dstc7-gpt2").train_settings()


@pytest.mark.parametrize("name", ["table1", "table2", "table3", "table3-text", "table4"])
def test_the_published_figures_are_the_papers(name, shared):
    figures = " ".join(re.findall(r"\d\.\d{3}", (shared / "paper.md").read_text()))
    for row in read_table(name)[0].rows:
        assert " ".join(f"{value:.3f}" for value in row.published) in figures, row.label


def test_references_of_another_test_set_are_refused_before_training(imported, corpus):
    scoring = ["--test", corpus.folder / "questions.json", "--references", corpus.folder / "train.json"]
    assert "lacks 64 of the 64 answers" in imported.error("run", *corpus.training, *scoring)
    assert not (imported.work / "runs").exists()
