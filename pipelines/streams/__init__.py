"""How a caller reads requests: as a stream, as a stream for asyncio, or many at once as they complete."""
