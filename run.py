"""Run stepgraph from a checkout: `python run.py pipeline=talker graph=whole_step`."""

from stepgraph.cli.main import main

if __name__ == "__main__":
    main()
