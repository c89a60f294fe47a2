"""What a user runs: the command line, its stages and the workspace."""

import os

# Model downloads are the only traffic that the product may cause.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
# torch's idle threads would spin on the cores that the decoder processes need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Large tensors then take huge pages, which spares a seventh of I3D's time in page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
