"""Each command's report, as text for the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from pipeline.console import clock, count
from pipeline.data.features import FeatureSet
from pipeline.data.timeline import Moment
from pipeline.scoring.accuracy import KINDS
from pipeline.scoring.metrics import METRICS, NO_JAVA
from pipeline.stages.status import FEW_VIDEOS, STATES

_DROPPED = {"dstc7": "every one-character word", "dstc8": "commas and full stops"}


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def extracted(report: dict[str, Any]) -> str:
    feature_set = FeatureSet.model_validate(report["feature_set"])
    lines = [f"Features {feature_set.describe()}: {_counts(report)}.", _videos_table(report["videos"], feature_set)]
    return "\n".join(filter(None, [*lines, report["next"] and f"Next: {report['next']}"]))


def dry_run(report: dict[str, Any]) -> str:
    is_sample = report["sampled"] < report["to_do"]
    about, basis = ("about ", f", by a sample of {report['sampled']}") if is_sample else ("", "")
    sizes = (f"{name} ({_size(size) if size else 'size unknown'})" for name, size in report["download_bytes"].items())
    if speed := report["times_real_time"]:
        time = f"about {clock(report['seconds'])}, at the {speed:.3g}x real time of a short trial on this machine"
    else:
        time = "none" if report["seconds"] == 0 else "no trial without the weights. Extract one video, then ask again"
    rows = [
        ["Features", report["features"]],
        ["Videos", f"{report['to_do']:,} to do, of {report['videos']:,}"],
        ["Length", f"{about}{report['video_hours']:.3g} hours ({clock(report['video_hours'] * 3600)}){basis}"],
        ["Downloads", ", ".join(sizes) or "none"],
        ["Disk space", f"{about}{_size(report['disk_bytes'])} of features"],
        ["Time", time],
    ]
    if unreadable := report["unreadable_in_sample"]:
        rows.append(["Unreadable", f"{unreadable} of the {report['sampled']} that were opened"])
    return table(rows)


def described(report: dict[str, Any]) -> str:
    lines = [f"{kind.capitalize().rstrip('s')}s by {name}" for kind, name in report["models"].items()]
    lines.append(f"Machine-written descriptions: {_counts(report)}.")
    if len(report["videos"]) > FEW_VIDEOS:
        return "\n".join(lines) + " `export` writes them to files."
    for video in report["videos"]:
        lines.append(video["id"])
        for kind, verb in [("caption", "seen"), ("transcript", "said")]:
            lines += [f"  {clock(line['start_seconds'])} {verb}: {line['text']}" for line in video.get(kind, [])]
    return "\n".join(lines)


def exported(report: dict[str, Any]) -> str:
    written = [f"{report['features']} of {count(report['exported'], 'video')}"] if report["features"] else []
    written += [f"{kind}s of {count(report[kind], 'video')}" for kind in ("caption", "transcript") if report[kind]]
    return f"Exported {', '.join(written)} to {report['output']}."


def trained(report: dict[str, Any]) -> str:
    best = f"from step {report['best_step']:,}, with validation loss {report['best_loss']:.3f}"
    return f"Model: {report['model']}, {best}.\nNext: {report['next']}"


def scored_run(report: dict[str, Any]) -> str:
    body = scores(report, ("real videos" if "other" in report else "score", "shuffled videos"))
    return f"Run {report['run']}, scored on {report['scored_on']}.\n{body}\nAnswers: {report['answers_file']}"


def _counts(report: dict[str, Any]) -> str:
    return f"{report['computed']:,} new, {report['reused']:,} already done, {len(report['failures']):,} failed"


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 1e9:,.1f} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:.3g} MB"


def _videos_table(videos: list[dict[str, Any]], feature_set: FeatureSet) -> str:
    remarks = {"none": "no sound: silence is used", "short": "the sound ends early: silence follows"}
    return table(
        [
            f"  {video['id']}",
            f"{video['seconds']:.1f} s",
            f"{count(video['rows'], 'row')} of {' + '.join(map(str, feature_set.widths))}",
            ", ".join(f"{label} ({p:.0%})" for label, p in list(video.get("labels", {}).items())[:1]),
            remarks.get(video.get("sound", ""), ""),
        ]
        for video in videos
    )


def status(report: dict[str, Any]) -> str:
    lines = []
    for part in report["feature_sets"]:
        feature_set = FeatureSet.model_validate(part)
        counts = ", ".join(f"{part[state]:,} {state}" for state in STATES if part[state] or state == "done")
        lines.append(f"Features {feature_set.describe()}{', in use' if part['in_use'] else ''}: {counts}")
        if part.get("videos"):
            lines.append(_videos_table(part["videos"], feature_set))
        elif part["no_sound"] or part["short_sound"]:
            lines.append(
                f"  Silence stands in for {part['no_sound']:,} with no sound and after {part['short_sound']:,} "
                "whose sound ends early; --each lists them."
            )
    for part, stored in report["descriptions"].items():
        if stored["done"]:
            lines.append(f"{part.capitalize()}s by {stored['model']}: {stored['done']:,} done")
    lines += [f"Failed {path}: {cause}." for path, cause in report["failures"].items()]
    for run in report["runs"]:
        best = "" if run["best_loss"] is None else f", best validation loss {run['best_loss']:.3f}"
        state = "a trial, ended" if run["trial"] else "finished" if run["finished"] else "unfinished"
        steps = (
            f" at step {run['step']:,} of {run['steps']:,}"
            if run["has_record"]
            else ", and its run.json is lost or damaged"
        )
        default = "; answers by default" if run["name"] == report["default_run"] else ""
        lines.append(f"Run {run['name']}: {state}{steps}{best}{default}")
    return "\n".join([*(lines or [f"Nothing has been done in {report['workspace']} yet."]), f"Next: {report['next']}"])


def scores(report: dict[str, Any], labels: Sequence[str] = ("score", "other")) -> str:
    fewest, most = report["references_per_answer"]
    each = count(most, "reference") if fewest == most else f"{fewest} to {most} references"
    has_overlap, kinds = report["Bleu_1"] is not None, report["answers_by_kind"]
    rules = f"; {report['rules'].upper()} rules (answers lose {_DROPPED[report['rules']]})" if has_overlap else ""
    lines = [f"{count(report['answers'], 'answer')}, {each} each{rules}. In brackets: 95% bootstrap intervals."]
    paired = "other" in report
    rows = [["", labels[0], *([labels[1], "difference", "p"] if paired else [])]]
    parts = {f"Accuracy_{kind}": f"  {KINDS[kind]} ({count:,})" for kind, count in kinds.items() if len(kinds) > 1}
    overall = "Accuracy" if parts else f"Accuracy ({KINDS[next(iter(kinds))]})"
    for metric, label in ({metric: metric for metric in METRICS} | {"Accuracy": overall} | parts).items():
        if report[metric] is not None:
            rows.append([label, _cell(report, metric)])
            if paired:
                p_value = report["difference"]["p_values"][metric]
                rows[-1] += [_cell(report["other"], metric), _cell(report["difference"], metric), f"{p_value:.3f}"]
    lines.append(table(rows))
    if report["lacks_java"]:
        lines.append(NO_JAVA)
    if has_overlap and report["CIDEr"] is None:
        lines.append("CIDEr needs at least two answers: it weighs words by how rare they are among them.")
    if outside := report["answers_outside_options"]:
        lines.append(f"Wrong because they are neither an option's text nor its letter: {outside:,}.")
    if repeated := report["repeated_questions"]:
        lines.append(
            f"Questions that repeat one about the same video: {repeated:,}. Each is scored against its own answer; "
            "if those are references for one question, give them as one list."
        )
    if report["answers_without_reference"]:
        lines.append(f"Not scored for lack of a reference: {report['answers_without_reference']:,}.")
    return "\n".join(lines)


def _cell(estimates: dict[str, Any], metric: str) -> str:
    low, high = estimates["intervals"][metric]
    return f"{estimates[metric]:.3f} [{low:.3f}, {high:.3f}]"


def paper_table(report: dict[str, Any]) -> str:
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
    return f"{report['title']}\n{table(lines)}\n{basis}"


def demo(report: dict[str, Any]) -> str:
    accuracy = report["accuracy"]
    rows = [[f"Right on {report['unseen_clips']} unseen clips", "real videos", "shuffled videos", "chance"]]
    for kind in accuracy["real"]:
        rows.append([f"  {kind}", *(f"{accuracy[way][kind]:.0%}" for way in ("real", "shuffled", "chance"))])
    lines = ["", table(rows), "", f"{report['video']}. In truth: {report['truth']}"]
    lines += [f"> {turn['question']}\n{turn['answer']}" for turn in report["chat"]]
    return "\n".join([*lines, "", "This model knows only these shapes and sounds. Ask it yourself:", report["next"]])


def found(moments: list[dict[str, Any]]) -> str:
    spans = (Moment(it["start_seconds"], it["end_seconds"]).describe() for it in moments)
    rows = (
        [f"{it['score']:.2f}", it["video"], span, it["source"], it["text"]]
        for it, span in zip(moments, spans, strict=True)
    )
    return table([["score", "video", "time", "found in", ""], *rows])
