"""Comparing runs: the table, the page and the spreadsheet. Nothing here imports torch."""
