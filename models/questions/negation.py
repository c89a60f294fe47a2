"""Negation in yes/no questions. The models overlook it, and "yes" to "Is nobody there?" can mean either."""

import re

# "Or not" and "yes or no" only say that it is such a question, and a last "no" is a thing that is said.
_NEGATION = re.compile(
    r"(?<!\bor )\b(not|never|cannot|nobody|nothing|nowhere|none|without|no(?=[ -]\w))\b|n't\b", re.IGNORECASE
)
_QUOTED = re.compile(r'["\u201c].*?["\u201d]')
_VERB = "is|are|was|were|do|does|did|can|could|has|have|had|will|would"
_SUBJECT = r"he|she|it|they|you|there|th(?:e|is|at) \w+"
_POSITIVE_OPENINGS = [
    (r"can't|cannot", "Can"),
    (r"won't", "Will"),
    (rf"({_VERB})n't", r"\1"),
    (rf"((?:{_VERB})(?: (?:{_SUBJECT}))?) (?:no(body|thing)|no[ -](one))", r"\1 any\2\3"),
    (rf"((?:{_VERB}) there) no(?! longer)", r"\1 any"),
    (rf"((?:{_VERB}) (?:{_SUBJECT})) not", r"\1"),
    (rf"((?:{_VERB}) (?:{_SUBJECT})) never", r"\1 ever"),
]


def negation_in(question: str) -> str | None:
    """Its first negating word, outside quotes."""
    found = _NEGATION.search(_QUOTED.sub("", _plain(question)))
    return found[0] if found else None


def positive_form(question: str) -> str | None:
    """For "Is nobody there?", "Is anybody there?". None unless its one negation is that of its main clause."""
    for opening, positive in _POSITIVE_OPENINGS:
        changed, count = re.subn(rf"^(?:{opening})\b", positive, _plain(question), flags=re.IGNORECASE)
        if count:
            return None if negation_in(changed) else changed
    return None


def _plain(question: str) -> str:
    return " ".join(question.replace("\u2019", "'").split())
