import sys
from pathlib import Path

if __name__ == "__main__":
    # `python -m` looks in the current folder first, where a user's own `data` or `models` would hide ours.
    sys.path.insert(0, str(Path(__file__).parents[1]))

    from pipeline.cli import main

    main()
