"""Talk about a video. `pipeline.api` has a function for every command.

`extractors`, `models` and `data` are links to the repository's folders of those names, so that an install claims only
the name `pipeline`.
"""
