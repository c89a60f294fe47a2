"""What a model folder says about itself. Importing this does not load torch."""

from data.features import FeatureSet
from data.files import Document
from models.settings import TrainSettings
from models.text_style import TextStyle

CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


class ModelCard(Document):
    settings: TrainSettings
    feature_set: FeatureSet | None  # None for a text-only model
    text_style: TextStyle
