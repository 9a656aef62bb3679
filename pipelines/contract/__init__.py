"""The model contract: all that a model is written against, and all that the engine may assume of one."""
