"""From feature rows and text to an answer."""
