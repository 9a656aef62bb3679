"""Whole texts through the text planner."""

from stepgraph.pipelines.text.cutters import ParagraphCutter, SentenceCutter
from stepgraph.pipelines.text.planner import Piece, TextPlanner


def items_of(fragments, cutter, lexicon=None):
    planner = TextPlanner(cutter, lexicon)
    for fragment in fragments:
        planner.add(fragment) if isinstance(fragment, str) else planner.flush(fragment)
    planner.end()
    return list(iter(planner.pop, None))


def split(text, longest):
    return [piece.text for piece in items_of([text], SentenceCutter(longest))]


def book_pieces(text, longest):
    return [item for item in items_of([text], ParagraphCutter(longest)) if isinstance(item, Piece)]
