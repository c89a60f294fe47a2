"""The work of each command. `pipeline.api` calls these."""
