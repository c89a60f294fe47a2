"""Which track and which stretch answer a question. The rows and the vision model are made up."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pipeline.data.features import Features
from pipeline.data.hub import model_folder
from pipeline.data.timeline import Event, Moment, Timeline
from pipeline.models import everyday
from pipeline.models.questions.classifier import QuestionClassifier
from pipeline.models.retrieval import TimelineIndex
from pipeline.models.row_selection import RowSelector
from pipeline.models.sentences import SentenceEncoder
from pipeline.models.timeline_chat.conversation import TimelineConversation
from pipeline.tracks.encoders import SENTENCE_MODEL

SCENES = ["horse", "cake", "train", "horse"]  # 30 seconds each
AXES = np.linalg.svd(everyday.vectors())[2][-3:]  # directions that no everyday thing fits
VECTORS = dict(zip(["horse", "cake", "train"], AXES, strict=True))
ROWS = Features(np.repeat([VECTORS[name] for name in SCENES], 15, axis=0), 2.0 * np.arange(60)[:, None] + [0, 2])
TIMELINE = Timeline(
    ROWS,
    speech=[Moment(10, 13, "speech", "The budget is small."), Moment(100, 104, "speech", "We spent the budget.")],
    sound_events=[
        Event(20, 23, "sound", "dog (bark)"),
        Event(20, 23, "sound", "animal", is_named=False),
        Event(20, 23, "sound", "bark", is_named=False),
        Event(70, 80, "sound", "siren"),
    ],
    screen_text=[Event(50, 52, "text", "Tickets cost $37")],
)


def picture_vector(text):
    return 0.2 * next((vector for name, vector in VECTORS.items() if name in text), -AXES.sum(axis=0))


class SaysWhereItLooks:
    frame_count = 2

    def write(self, times, *_):
        return f"I see the {SCENES[int(times[0] // 30)]}."

    def yes_log_odds(self, times, question, context=""):
        return 9 if SCENES[int(times[0] // 30)] in question or "submarine" in context else -9


@pytest.fixture(scope="module")
def encoders():
    folder = model_folder(SENTENCE_MODEL.repository, SENTENCE_MODEL.commit, SENTENCE_MODEL.needs)
    reader = SimpleNamespace(read=lambda *_: ("nothing", 0))
    sentences = SentenceEncoder(folder, torch.device("cpu"))
    return SimpleNamespace(sentences=sentences, picture_vector=picture_vector, reader=reader)


@pytest.fixture
def chat(encoders):
    index = TimelineIndex(TIMELINE, encoders)
    return TimelineConversation(index, QuestionClassifier(encoders.sentences), SaysWhereItLooks())


@pytest.mark.parametrize(
    ("question", "beginning"),
    [
        ("What do you hear after 1:00?", "I hear siren at 1:10-1:20."),
        ("What does he say before 0:20?", 'At 0:10 someone says: "The budget is small."'),
        ("Is there a cake before 0:25?", "No, I do not see that from 0:00 to 0:25."),
        ("When does the horse appear after 1:00?", "From 1:30 to 2:00."),
        ("Is there a siren in the first half?", "No"),
        ("What sound comes after the dog barks?", "I hear siren"),
        ("What does she say after the siren?", 'At 1:40 someone says: "We spent the budget."'),
        ("What happens after the cake?", "1:00-1:20: I see the train."),
        ("Does a dog bark before the cake appears?", "Yes. First comes"),
        ("How long is the horse on screen?", "About 1 minute, from 0:00 to 0:30 and from 1:30 to 2:00."),
        ("When is the budget mentioned?", 'At 0:10 someone says: "The budget is small." It comes up again from 1:40'),
        ("Can you hear a cat?", "No"),
        ("Do you hear any animals?", "Yes"),
        ("Is there a dog?", "I do not see that, but I hear dog (bark) from 0:20"),
        ("Can you hear a train?", "I do not hear that, but the picture fits from 1:00 to 1:30."),
        ("What is on screen during the siren?", "I see the train."),
        ("What is said?", 'At 0:10 someone says: "The budget is small." At 1:40'),
        ("Is there no cake?", 'I take that as "Is there any cake?" Yes'),
        ("Isn't there a submarine?", 'I take that as "Is there a submarine?" No'),
        ("Can't you hear a siren?", 'I take that as "Can you hear a siren?" Yes'),
        ("Is there a cake or not?", "Yes"),
        ("Is there a horse with no saddle?", "I cannot tell"),
        ("thanks!", "Ask me about the video"),
        ("Is it silent?", "I hear"),
        ("Is the speaker a man?", "I cannot tell"),
        ("Is the video longer than 5 minutes?", "The video is 2 minutes long."),
    ],
)
def test_a_question_gets_its_track_and_its_stretch(question, beginning, chat):
    assert chat.ask(question).startswith(beginning)


def test_a_claim_is_not_confirmed_because_its_topic_is_there(chat):
    answer = chat.ask("Does the screen say that tickets cost $99?")
    assert ("Yes" in answer, "$37" in answer) == (False, True)


def test_a_no_leaves_the_conversation_where_it_was(chat):
    chat.ask("When is there a cake?")
    assert chat.ask("Is there a submarine?").startswith("No")
    assert chat.ask("And then?").endswith("I see the train.")
    chat.caption = "Anna visits a submarine."
    assert chat.ask("Is there a submarine?").startswith("Yes")


def test_a_trained_run_gets_all_rows_for_a_question_about_no_one_place(encoders):
    selector = RowSelector(ROWS, TimelineIndex(Timeline(ROWS), encoders), QuestionClassifier(encoders.sentences))
    questions = ["What colour is the cake?", "Which comes first, the train or the cake?", "Is there any sound?"]
    assert [len(selector.rows_after((), question).rows) for question in questions] == [15, 60, 60]
