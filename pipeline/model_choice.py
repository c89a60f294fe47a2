"""Which model answers, when `--run` names one and when it does not."""

from pathlib import Path

from pipeline import console
from pipeline.data.errors import UserError, name_some
from pipeline.models.card import CARD_FILE
from pipeline.training.runs import STARTER, Run, all_runs
from pipeline.workspace import Workspace


def usable_runs(workspace: Workspace, subject: Path | None = None) -> list[Run]:
    """The runs that can answer unasked about a video or a file of questions, the default one first.

    That is the last of those that trained in full, else of the trials, else of the unfinished ones. The demo's model
    knows only the demo's clips.
    """
    last, for_demo = workspace.memory.run, bool(subject and workspace.is_in_demo(subject))
    runs = [run for run in all_runs(workspace) if run.has_model() and (for_demo or not run.is_demo())]
    newest_first = sorted(runs, key=lambda run: (run.name != last, -(run.model / CARD_FILE).stat().st_mtime))
    return sorted(newest_first, key=lambda run: (run.is_demo() != for_demo, run.state()))


def model_choices(workspace: Workspace) -> dict[str, str]:
    usable = {run.name: f"The run {run.describe()} answers." for run in usable_runs(workspace)}
    others = {run.name: f"The run {run.describe()} answers." for run in all_runs(workspace) if run.has_model()}
    return usable | {STARTER: "The pretrained starter model answers."} | others


def is_starter(workspace: Workspace, name: str | None) -> bool:
    """Unless the user has trained a run of that name."""
    return name == STARTER and not Run(workspace.run_folder(STARTER)).has_work()


def find_model(workspace: Workspace, name: str | None, subject: Path | None) -> Path | None:
    """The folder for `--run`, a run's name or the path of a model from anywhere; None for the starter. Says which."""
    if is_starter(workspace, name) or not (name or usable_runs(workspace, subject)):
        return None
    trained = {run.name: run for run in all_runs(workspace) if run.has_model()}
    if run := trained.get(name) if name else next(iter(usable_runs(workspace, subject)), None):
        last = trained.get(workspace.memory.run or "")
        is_passed_over = not name and last and last != run and not last.is_demo()
        passed_over = f" For {last.describe()}, pass --run {last.name}." if last and is_passed_over else ""
        console.note(f"Answering with the run {run.describe()}.{passed_over}")
        return run.model
    for folder in [Path(name), Run(Path(name)).model] if name else []:
        if (folder / CARD_FILE).is_file():
            console.note(f"Answering with the model in {folder}.")
            return folder
    if trained:
        raise UserError(
            f"Choose a trained run with --run, or {STARTER}; {workspace.root} has {name_some(trained, 10)}."
        )
    raise UserError(
        f"There is no trained model named {name} in {workspace.root}. "
        f"Run `{workspace.train_command()}` after `extract`, or pass --run {STARTER}."
    )
