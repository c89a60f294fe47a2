"""`pipeline run --table`: each row of one of the paper's tables, beside its published figures."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from pipeline import console
from pipeline.config import Recipe, read_recipe, read_toml
from pipeline.evaluate import Rules
from pipeline.experiment import Inputs, run_experiment
from pipeline.metrics import METRICS
from pipeline.workspace import Workspace


class Row(BaseModel, extra="forbid"):
    label: str
    run: str  # rows that name the same run share its training, also across tables
    recipe: str
    train: dict[str, Any] = {}
    decode: dict[str, Any] = {}
    published: list[float] = Field(min_length=len(METRICS), max_length=len(METRICS))


class Table(BaseModel, extra="forbid"):
    title: str
    rules: Rules
    rows: list[Row]


def read_table(name: str) -> tuple[Table, list[Recipe]]:
    table, folder = read_toml(Table, name, Path())
    return table, [
        read_recipe(row.recipe, folder).under(Recipe(train=row.train, decode=row.decode)) for row in table.rows
    ]


def run_table(
    workspace: Workspace, name: str, changes: Recipe, inputs: Inputs, prefix: str | None, overwrite: bool
) -> dict[str, Any]:
    table, recipes = read_table(name)
    recipes = [recipe.under(changes) for recipe in recipes]
    needs_video = [recipe.train_settings().uses_video for recipe in recipes]
    inputs = replace(inputs, rules=inputs.rules or table.rules)
    rows = []
    for row, recipe, uses_video in zip(table.rows, recipes, needs_video, strict=True):
        ours = None
        # Text-only rows are worth having without features; a table with none fails with the usual message.
        if not uses_video or workspace.feature_sets() or all(needs_video):
            console.note(f"Row: {row.label}")
            run = f"{prefix}-{row.run}" if prefix else row.run
            ours = run_experiment(workspace, run, recipe, inputs, overwrite)
        rows.append({"label": row.label, "published": dict(zip(METRICS, row.published, strict=True)), "ours": ours})
    return {"title": table.title, "rules": inputs.rules, "rows": rows}


def as_text(report: dict[str, Any]) -> str:
    def cells(scores: dict[str, Any] | None) -> list[str]:
        return [f"{scores[metric]:.3f}" if scores and scores[metric] is not None else "-" for metric in METRICS]

    lines = [["", "", *METRICS, "CIDEr's 95% interval"]]
    for row in report["rows"]:
        ours = row["ours"]
        interval = ours and ours["intervals"]["CIDEr"]
        remark = f"[{interval[0]:.3f}, {interval[1]:.3f}]" if interval else "" if ours else "not run: no features"
        lines += [[row["label"], "paper", *cells(row["published"]), ""], ["", "ours", *cells(ours), remark]]
        if ours and "other" in ours:
            lines.append(["", "shuffled videos", *cells(ours["other"]), ""])
    scored = next(row["ours"] for row in report["rows"] if row["ours"])
    basis = f"Ours: {scored['answers']:,} answers from {scored['scored_on']}; {report['rules'].upper()} rules."
    return f"{report['title']}\n{console.table(lines)}\n{basis}"
