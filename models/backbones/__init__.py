"""The pretrained networks that a dialogue model is built on."""
