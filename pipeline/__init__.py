"""What a user runs: the command line, its stages and the workspace."""

import os

# Model downloads are the only traffic that the product may cause.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_VERBOSITY", "error")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
