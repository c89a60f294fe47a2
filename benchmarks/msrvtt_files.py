"""Writes the question files for MSR-VTT: `python -m benchmarks.msrvtt_files msrvtt.jsonl FOLDER`.

The labels have one clip a line, with `video`, `split`, 20 `captions`, one `query` and `qa` pairs.
"""

import argparse
import json
import random
from pathlib import Path

CAPTION_QUESTION = "what happens in the video"
OPTIONS = 5
# For a model that is slow to train: so many questions and captions of each clip, and so many clips of the other splits.
SAMPLED_QUESTIONS, SAMPLED_CAPTIONS, SAMPLED_CLIPS = 11, 5, 32
# A model that is not fine-tuned has to be told what kind of answer is wanted.
QA_REQUEST = "{}? Answer with a single word."
CAPTION_REQUEST = "What happens in the video? Answer in at most ten words."

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("labels", type=Path)
parser.add_argument("folder", type=Path)
given = parser.parse_args()
clips = [json.loads(line) for line in given.labels.read_text().splitlines()]
given.folder.mkdir(parents=True, exist_ok=True)

for split in ("train", "valid", "test"):
    chosen, draws = [clip for clip in clips if clip["split"] == split], random.Random(0)
    asked = [(clip, {"video": clip["video"], "question": q, "answer": a}) for clip in chosen for q, a in clip["qa"]]
    questions = [record for _, record in asked]
    captions = [{"video": clip["video"], "question": CAPTION_QUESTION, "answer": clip["captions"]} for clip in chosen]
    choices = []
    for clip in chosen:  # its own sentence among those of other clips
        options = [other["query"] for other in draws.sample([c for c in chosen if c is not clip], OPTIONS - 1)]
        options.insert(right := draws.randrange(OPTIONS), clip["query"])
        choices.append({"video": clip["video"], "question": CAPTION_QUESTION, "options": options, "answer": right})
    sample = []
    for clip, described in zip(chosen, captions, strict=True):
        distinct = sorted({question for question, _ in clip["qa"]})
        kept = draws.sample(distinct, min(SAMPLED_QUESTIONS, len(distinct)))
        sample += [record for about, record in asked if about is clip and record["question"] in kept]
        sample.append(described | {"answer": draws.sample(clip["captions"], SAMPLED_CAPTIONS)})
    if split != "train":
        few = {clip["video"] for clip in draws.sample(chosen, SAMPLED_CLIPS)}
        sample = [record for record in questions + captions if record["video"] in few]
    instructed_questions = [it | {"question": QA_REQUEST.format(it["question"])} for it in questions]
    instructed_captions = [it | {"question": CAPTION_REQUEST} for it in captions]
    files = {
        split: questions + captions,
        f"{split}-sample": sample,
        f"{split}-sample-qa": [record for record in sample if record["question"] != CAPTION_QUESTION],
        f"{split}-sample-captions": [record for record in sample if record["question"] == CAPTION_QUESTION],
        f"{split}-qa": questions,
        f"{split}-captions": captions,
        f"{split}-choice": choices,
        f"{split}-qa-captioned": [record | {"caption": clip["query"]} for clip, record in asked],  # for CLM
        f"{split}-instructed": instructed_questions + instructed_captions,
        f"{split}-qa-instructed": instructed_questions,
        f"{split}-captions-instructed": instructed_captions,
    }
    for name, records in files.items():
        (given.folder / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
