"""Parts that know no pipeline."""
