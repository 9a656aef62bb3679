"""The operations that models are built from, fused and plain."""
