"""What `task=info` shows of a text file: its numbered chapters, their lengths, and what would not be read."""

from ...components.terminal import summary_line
from ...components.text.chapters import KEY, chapters_of, chosen_chapters
from ...components.text.documents import open_document
from ...components.text.omissions import summary_of
from ...components.text.pace import speaking_seconds
from ...components.text.ssml import without_tags
from ...components.validation import Text, validate
from ...components.wording import counted
from ..text.markup import summarize_markup


def preview_of(path: object, choice: object, speed: float) -> str:
    """Return the preview of a file, of which `choice` names the chapters. The times are those of an ordinary pace."""
    prose = open_document("input.text_file", validate("input.text_file", path, Text))
    chapters = chapters_of(prose)
    chosen = set(chosen_chapters(chapters, choice))
    rows = [f"{'':>4}  {'characters':>10}  {'about':>8}  title"]
    characters = 0
    seconds = 0.0
    for chapter in chapters:
        text = without_tags(prose.text[chapter.start : chapter.end]).strip()
        length = speaking_seconds(text) / speed
        note = ""
        if chapter in chosen:
            characters += len(text)
            seconds += length
        else:
            note = f"  [the publisher's: left out unless {KEY} has it]" if choice is None else "  [not chosen]"
        rows.append(f"{chapter.number:>4}  {len(text):>10,}  {_clock(length):>8}  {chapter.title}{note}")

    size = f"{counted(characters, 'character')}, about {_clock(seconds)}"
    markup = summarize_markup(prose.text)
    lines = {
        "title": prose.title,
        "author": prose.author,
        "chapters": "\n".join(rows),
        "to read": f"{len(chosen)} of {counted(len(chapters), 'chapter')}, {size}",
        "voices": ", ".join(filter(None, markup.voices)),
        "ignored": ", ".join(f"<{name}>" for name in markup.ignored_tags),
        "left out": "\n".join(line.strip() for line in summary_of(prose.left_out).splitlines())
        or "no text inside the chapters",
    }
    return "\n".join(summary_line(label, _printable(text)) for label, text in lines.items() if text)


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _printable(text: str) -> str:
    """A terminal would obey a control character in a title."""
    return "".join(each if each.isprintable() or each == "\n" else " " for each in text)
