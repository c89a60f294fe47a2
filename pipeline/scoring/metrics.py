"""coco-caption's metrics, kept as statistics for each answer so that they can be resampled.

The Java programs are started here because pycocoevalcap's wrappers write into their own install folder.
"""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor import meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer import ptbtokenizer

from pipeline.data.errors import UserError

METRICS = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr")
_JAVA = ["java", "-Dfile.encoding=UTF-8", "-Duser.language=en"]
_GET_JAVA = "`sudo apt install default-jre-headless` (Debian, Ubuntu) or `brew install openjdk` (macOS)"
NO_JAVA = f"Only Accuracy is given: the other scores need Java. Install it with {_GET_JAVA}."


def has_java() -> bool:
    """macOS has a `java` that only says how to get one."""
    return bool(shutil.which("java")) and not subprocess.run(["java", "-version"], capture_output=True).returncode


def tokenise(texts: Sequence[str]) -> list[str]:
    """The PTB tokeniser, lower-casing, with punctuation dropped."""
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    command = [*_JAVA, "-cp", jar.name, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    # A line break of any kind would shift all later answers, and a bar is METEOR's separator.
    lines = "".join(" ".join(text.replace("|", " ").split()) + "\n" for text in texts)
    result = subprocess.run(command, input=lines.encode(errors="replace"), capture_output=True, cwd=jar.parent)
    tokenised = result.stdout.decode().split("\n")[:-1]
    if result.returncode or len(tokenised) != len(texts):
        raise UserError(f"Java could not run the tokeniser. Install a working one with {_GET_JAVA}.")
    return [" ".join(w for w in line.rstrip().split(" ") if w not in ptbtokenizer.PUNCTUATIONS) for line in tokenised]


class Scorer:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process

    def scores(self, answers: Sequence[str], references: Sequence[list[str]], weights: np.ndarray) -> np.ndarray:
        """[samples, 7] for tokenised text; `weights` [samples, answers] says how often each answer counts."""
        wanted, given = dict(enumerate(references)), {index: [answer] for index, answer in enumerate(answers)}
        rouge, cider = (metric.compute_score(wanted, given)[1] for metric in (Rouge(), Cider()))
        means = weights @ np.stack([rouge, cider], axis=1) / weights.sum(axis=1, keepdims=True)
        return np.column_stack([_bleu(answers, references, weights), self._meteor(answers, references, weights), means])

    def _meteor(self, answers: Sequence[str], references: Sequence[list[str]], weights: np.ndarray) -> list[float]:
        requests = (" ||| ".join(["SCORE", *texts, answer]) for answer, texts in zip(answers, references, strict=True))
        counts = np.array([self._ask(request, 1).split() for request in requests], float)
        # The first two counts are the lengths, the last three the chunks and the matched words. METEOR leaves
        # the one chunk of a perfect match out of a corpus's total.
        counts[(counts[:, :2] == counts[:, -2:]).all(axis=1) & (counts[:, -3] == 1), -3] = 0
        return [float(self._ask(f"EVAL ||| {' '.join(map(str, total))}", 2)) for total in weights @ counts]

    def _ask(self, request: str, reply_lines: int) -> str:
        assert self._process.stdin and self._process.stdout
        print(request, file=self._process.stdin, flush=True)
        reply = [self._process.stdout.readline() for _ in range(reply_lines)][-1]
        if not reply:
            raise UserError("Java stopped while it ran METEOR, which needs 2 GB of memory.")
        return reply


@contextmanager
def open_scorer() -> Iterator[Scorer]:
    with subprocess.Popen(
        [*_JAVA, "-Xmx2G", "-jar", meteor.METEOR_JAR, "-", "-", "-stdio", "-l", "en", "-norm"],
        cwd=Path(meteor.__file__).parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        encoding="utf-8",
    ) as process:
        try:
            yield Scorer(process)
        finally:
            process.kill()


def _bleu(answers: Sequence[str], references: Sequence[list[str]], weights: np.ndarray) -> np.ndarray:
    """[samples, 4]: corpus BLEU with coco-caption's closest reference length and its guards against zero."""
    cooked = [cook_test(a, cook_refs(texts), eff="closest") for a, texts in zip(answers, references, strict=True)]
    correct, guessed, length, wanted = (
        weights @ np.array([counts[key] for counts in cooked]) for key in ("correct", "guess", "testlen", "reflen")
    )
    precision = np.cumprod((correct + 1e-15) / (guessed + 1e-9), axis=1) ** (1 / np.arange(1, 5))
    brevity = np.exp(np.minimum(0, 1 - (wanted + 1e-9) / (length + 1e-15)))
    return precision * brevity[:, None]
