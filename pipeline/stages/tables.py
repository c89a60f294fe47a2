"""`pipeline run --table`: each row of one of the paper's tables, beside its published figures."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from pipeline import console
from pipeline.config import Recipe, read_recipe, read_toml
from pipeline.scoring.metrics import METRICS
from pipeline.stages.evaluate import Rules
from pipeline.stages.run import Inputs, run_experiment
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
