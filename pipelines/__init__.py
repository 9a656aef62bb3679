"""The generation loop, the pipelines on it, and the tasks that drive them."""
