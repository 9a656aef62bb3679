"""The command. Only this folder and `conf/` know Hydra."""
