"""I3D: its definition, its fast form, and the extractors that use it."""
