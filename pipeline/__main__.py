import sys
from pathlib import Path

if __name__ == "__main__":
    # `python -m` looks in the current folder first, where a user's own `data` or `models` would hide ours.
    if Path(sys.path[0]) == Path.cwd() != Path(__file__).parents[1]:
        del sys.path[0]

    from pipeline.cli import main

    main()
