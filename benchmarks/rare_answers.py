"""Exact-match accuracy, by how often training has the right answer: what do more labelled clips stand to gain?"""

from collections import Counter
from pathlib import Path

from benchmarks.timing import arguments
from pipeline.data.answers import match, read_answers, read_references
from pipeline.scoring.accuracy import is_right

BANDS = {"never": range(1), "1 to 9 times": range(1, 10), "10 to 99 times": range(10, 100)}
COMMON = "100 times or more"

parser = arguments()
parser.add_argument("--dialogs", type=Path, required=True, help="The training questions.")
parser.add_argument("--answers", type=Path, required=True)
parser.add_argument("--references", type=Path, required=True)
given = parser.parse_args()

times_seen = Counter(text for item in read_references(given.dialogs).items for text in item.texts)
verdicts = {name: [] for name in [*BANDS, COMMON]}
pairs = match(read_answers(given.answers), read_references(given.references), given.answers)
for item, answer in pairs:
    times = max(times_seen[text] for text in item.texts)
    verdicts[next((name for name, band in BANDS.items() if times in band), COMMON)].append(is_right(item, answer))
for name, right in verdicts.items():
    if right:
        print(f"{name}: {len(right) / len(pairs):.1%} of the questions, and {sum(right) / len(right):.1%} are right")
