"""Writes a model folder for a vision-language model that is not fine-tuned: the control for one that is.

It reads the same frame tokens as a run with the default number of frames. The starter chooses its own frames.
"""

from pathlib import Path

from benchmarks.timing import arguments
from pipeline.models.model import DialogueModel
from pipeline.models.starter import starter_card
from pipeline.tracks.choice import frame_features
from pipeline.workspace import DEFAULT_FOLDER, Workspace

parser = arguments()
parser.add_argument("backbone")
parser.add_argument("folder", type=Path)
parser.add_argument("--work", type=Path, default=DEFAULT_FOLDER)
given = parser.parse_args()

card = starter_card(frame_features(Workspace(given.work), given.backbone, None))
# Adapters start at zero and so change nothing. With them, the folder need not hold the backbone.
settings = card.settings.model_copy(update={"lora_rank": 1, "history": 0})
DialogueModel.for_training(card.model_copy(update={"settings": settings})).save(given.folder)
