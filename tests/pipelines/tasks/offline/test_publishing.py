"""From a preview to files that could be sold: chosen chapters, voices, retakes, a file for each chapter, and levels."""

import json
import re
import signal
import sys
from itertools import pairwise

import av
import numpy as np
import pytest
import soundfile

from stepgraph import Pipeline
from stepgraph.components.audio.filters import FilterGraph
from stepgraph.components.audio.formats import Layout
from stepgraph.components.text.subtitles import words_of_subtitles
from stepgraph.pipelines.speech.prompted_pieces import PromptedPieces
from stepgraph.pipelines.tasks.offline.store import Store
from tests import dialogues, music
from tests.books import ENDS_SOON, SMALL_VOICE, TINY_TALKER, epub, lines_of, pretend_to_hear, result_in
from tests.listening import WHISPER, fetch_trained_models
from tests.pipelines.models.csm.test_csm import save_tiny_csm

BOOK = """# One

Go. <voice name="Ada">Siobhan waved.</voice>

* * *

Yes.

# Two: a/b?

<voice name="Tom">No.

# Three

It came back at noon, with the tide, and with every one of the people.</voice> Stop.
"""
RUN = [*ENDS_SOON, "input.text_file=book.md", "input.cast={Ada: vivian, Tom: eric}"]


@pytest.fixture
def sent(tmp_path, monkeypatch):
    """The requests that reach a pipeline. `book.md` is there."""
    (tmp_path / "book.md").write_text(BOOK)
    requests = []
    start = Pipeline._start

    def noted(pipeline, prepared, *arguments, **options):
        requests.extend(each.request for each in prepared)
        return start(pipeline, prepared, *arguments, **options)

    monkeypatch.setattr(Pipeline, "_start", noted)
    return requests


@pytest.fixture
def run(command, tmp_path, sent):
    """Runs the command, which must succeed, and returns the run's new folder. `sent` is then that run's alone."""

    def run_once(*arguments):
        sent.clear()
        earlier = set(tmp_path.rglob("result.json"))
        status, _, errors = command(*arguments)
        assert status == 0, errors
        (result,) = set(tmp_path.rglob("result.json")) - earlier
        return result.parent

    return run_once


def sounds_in(folder):
    """Return the samples of each piece, by its number."""
    audio, rate = soundfile.read(folder / "audio.wav", dtype="int16")
    pieces = result_in(folder)["pieces"]
    return {each["number"]: audio[round(each["start"] * rate) : round(each["end"] * rate)].tobytes() for each in pieces}


def changed(before, after):
    assert before.keys() == after.keys()
    return [key for key in before if before[key] != after[key]]


def files_in(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.glob("book-*"))}


def test_chosen_chapters_keep_their_numbers_and_voices_and_serve_the_whole_book(run, sent, tmp_path):
    third = run(*RUN, "input.chapters=3", "input.cast={Tom: eric}")
    assert [(each.text[:5], each.speaker) for each in sent] == [("Three", "eric"), ("It ca", "eric"), ("Stop.", None)]
    prose = (third / "prose.txt").read_text()
    pieces = result_in(third)["pieces"]
    assert [prose[each["text_start"] : each["text_end"]] for each in pieces] == [each.text for each in sent]
    assert (pieces[0]["start"], prose.startswith("Three")) == (0, True)
    assert re.findall(r"^\d+$", (third / "speech.srt").read_text(), re.MULTILINE) == ["7", "8", "9"]

    whole = run(*RUN)
    assert (len(sent), sounds_in(third).items() <= sounds_in(whole).items()) == (6, True)
    gaps = [after["start"] - before["end"] for before, after in pairwise(result_in(whole)["pieces"])]
    assert gaps == pytest.approx([0.5, 0, 1.25, 2, 0.5, 2, 0.5, 0])
    assert not re.search("Ada|Tom|Three|book.md", (whole / "result.json").read_text())

    run(*RUN, "input.cast={Ada: sohee, Tom: eric}")
    assert [(each.text, each.speaker) for each in sent] == [("Siobhan waved.", "sohee")]
    run(*RUN, "input.speaker=aiden", "input.chapters=2")  # another voice has its own store, and replaces nothing
    assert (len(list(tmp_path.glob("outputs/pieces/book-*"))), (third / "audio.wav").exists()) == (2, True)


def test_a_retake_changes_one_file_lasts_and_can_be_undone_with_a_lexicon_a_speed_and_a_level(run, sent, tmp_path):
    (tmp_path / "names.txt").write_text("Siobhan: Shivawn")
    effects = ["output.speed=1.5", "output.loudness=-20", "output.margins=[1,2]"]
    line = [*RUN, *effects, "input.lexicon=names.txt", "output.split=chapters", "output.path=out/book.flac"]
    run(*line)
    first = files_in(tmp_path / "out")
    assert list(first) == ["book-01-one.flac", "book-02-two-a-b.flac", "book-03-three.flac"]
    with soundfile.SoundFile(tmp_path / "out" / "book-02-two-a-b.flac") as file:
        assert (file.title, file.tracknumber) == ("Two: a/b?", "2")
        assert file.frames == pytest.approx(24000 * (1 + (0.16 + 0.5 + 0.16) / 1.5 + 2), abs=1)

    run(*line, "task.retake=[3]")
    second = files_in(tmp_path / "out")
    assert [(each.text, each.speaker) for each in sent] == [("Siobhan waved.", "vivian")]
    assert changed(first, second) == ["book-01-one.flac"]

    (tmp_path / "book.md").write_text(BOOK.replace("No.", "No.\n\nNever.").replace("Two: a/b?", "Second"))
    piece = result_in(run(*line, "task.prune=true"))["pieces"][2]
    edited = files_in(tmp_path / "out")
    assert ([each.text for each in sent], piece["take"], piece["takes"]) == (["Second", "Never."], 2, 2)
    assert (edited["book-01-one.flac"], list(edited)[1:-1]) == (second["book-01-one.flac"], ["book-02-second.flac"])

    run(*line, "task.takes={3:1}")
    assert (sent, files_in(tmp_path / "out")["book-01-one.flac"]) == ([], first["book-01-one.flac"])


def test_a_retake_stays_with_its_line_when_another_with_the_same_words_comes_or_goes(run, tmp_path):
    def takes_of(paragraphs, *keys):
        (tmp_path / "book.md").write_text("\n\n".join(paragraphs))
        return [(piece["take"], piece["seed"]) for piece in result_in(run(*RUN, *keys))["pieces"]]

    takes_of(["Yes.", "Go.", "Yes.", "Stop."])
    retaken = takes_of(["Yes.", "Go.", "Yes.", "Stop."], "task.retake=3")[2]
    assert (retaken[0], takes_of(["Go.", "Yes.", "Stop."])[1]) == (2, retaken)
    longer = takes_of(["Yes.", "No.", "Yes.", "Go.", "Yes.", "Stop."])
    assert (longer[4], len(set(longer)), [take for take, _ in longer].count(2)) == (retaken, 6, 1)


def test_the_file_of_a_chapter_that_is_gone_goes_too_and_an_edited_one_is_never_replaced(run, command, tmp_path):
    line = [*RUN, "output.split=chapters", "output.path=out/book.wav"]
    (tmp_path / "book.md").write_text("# A\n\nGo.\n\n# B\n\nStay.\n\n# C\n\nStop.")
    run(*line)
    (tmp_path / "book.md").write_text("# A\n\nGo.\n\n# C\n\nStop.")
    run(*line)
    assert sorted(path.name for path in tmp_path.glob("out/*.wav")) == ["book-01-a.wav", "book-02-c.wav"]
    (tmp_path / "out" / "book-01-a.wav").write_text("mine")
    assert "has been changed since" in command(*line)[2]


@pytest.mark.parametrize("tag", ['<break time="1"/>', "</voice>", '<voice name="Ada">', '<sub alias="x">'])
def test_the_error_for_a_faulty_tag_quotes_the_words_before_it(command, tmp_path, tag):
    (tmp_path / "book.md").write_text(f"Go.\n\nThe ferry left. {tag} Stop.")
    assert "The ferry left.'" in command(*RUN)[2]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_the_same_command_goes_on_after_an_interrupt_and_only_then_writes_the_chapters(
    command, run, sent, tmp_path, monkeypatch
):
    line = [*RUN, "batch.rows=1", "output.split=chapters", "output.path=book.wav"]
    with monkeypatch.context() as patch:
        put = Store.put
        patch.setattr(Store, "put", lambda *given: (put(*given), patch.undo(), signal.raise_signal(signal.SIGINT)))
        status, output, _ = command(*line)
    assert (status, "run the same command again" in output, files_in(tmp_path)) == (130, True, {})
    folder = run(*line)
    joined = np.concatenate([soundfile.read(tmp_path / name)[0] for name in files_in(tmp_path)])
    assert 0 < len(sent) < 9
    np.testing.assert_array_equal(joined, soundfile.read(folder / "audio.wav")[0])


def test_each_made_up_voice_is_kept_whatever_is_chosen_or_retaken(run, sent, tmp_path, monkeypatch):
    def closed(writer, sequence, text, close=PromptedPieces._close):
        close(writer, sequence, text)
        sequence.stop_at(2, "budget", None)

    monkeypatch.setattr(PromptedPieces, "_close", closed)
    save_tiny_csm(tmp_path / "csm")
    line = [*TINY_TALKER, "model=csm_1b", "model.checkpoint=csm", "input.text_file=book.md", "task.attempts=1"]
    line += ["input.cast={Ada: 0, Tom: 7}", "cache.capacity=200"]
    long_line = "It came back at noon, with the tide, and with every one of the people."

    def voices():
        return {each.text: (each.speaker, each.voice and each.voice.text) for each in sent}

    run(*line, "input.chapters=2")
    assert voices() == {"Two: a/b?": (None, None), long_line: ("7", None), "No.": ("7", long_line)}
    run(*line, "input.chapters=3", "task.retake=8")
    assert voices() == {"Three": ("7", long_line), long_line: ("7", long_line), "Stop.": (None, "Two: a/b?")}


def test_bad_orders_are_refused_before_any_speech(command, run, sent, tmp_path):
    def refusal(*arguments):
        status, _, errors = command(*RUN, *arguments)
        assert (status, sent) == (1, []), errors
        return errors

    assert "has none" in refusal("task.retake=[1]")
    run(*RUN, "output.split=chapters", "output.path=book.mp3")
    sent.clear()
    (tmp_path / "book-03-three.mp3").write_text("mine")
    (tmp_path / "other-01-one.mp3").write_text("mine")
    refusals = {
        "from 7 to 9": ["task.retake=[3]", "input.chapters=3"],
        "take 2 of piece 3, which has 1": ["task.takes={3:2}"],
        "as in [12,40]": ["task.retake=[0]"],
        "task.prune would delete": ["task.prune=true", "input.chapters=3"],
        "needs output.path": ["output.split=chapters"],
        "book-03-three.mp3 has been changed": ["output.split=chapters", "output.path=book.mp3"],
        "other-01-one.mp3 is in the way": ["output.split=chapters", "output.path=other.mp3"],
        "the voice 'Tom'": ["input.cast={Ada: vivian}"],
        "as in [1,3]": ["output.margins=[1]"],
        "a sound has one level": ["experiment=acx", "output.loudness=-18"],
        "is for music": ["output.seconds=3"],
    }
    assert [message for message, arguments in refusals.items() if message not in refusal(*arguments)] == []
    assert (tmp_path / "book-03-three.mp3").read_text() == "mine"


def test_a_model_that_times_its_own_words_gives_them_the_texts_spelling(run, tmp_path, monkeypatch):
    pretend_to_hear(monkeypatch, lambda: "Yes here today")
    script = '[S1] <sub alias="Yes">Y</sub> here [S2] today'
    folder = run(*dialogues.QUICK, f"input.text={script}", "task.asr=any", "graph=eager", "cache.capacity=208")
    assert words_of_subtitles((folder / "words.vtt").read_text()) == "Y here today"
    start = result_in(folder)["timestamps"][2][1]
    assert f"<00:00:{start:06.3f}>today" in (folder / "words.vtt").read_text()


def test_music_of_a_given_length_fades_out_and_one_of_so_many_frames_does_not(run, command, tmp_path):
    line = [*music.QUICK, "graph=eager", "input.style_tokens=[1,1,1,1,1,1,1,1,1,1,1,1]"]
    faded, rate = soundfile.read(run(*line, "output.seconds=0.3") / "audio.wav")
    plain, _ = soundfile.read(run(*line, "max_frames=8") / "audio.wav")
    kept = round(0.75 * len(faded)) - 1
    assert (len(faded), len(plain), faded[-1].any()) == (0.3 * rate, 0.32 * rate, False)
    np.testing.assert_array_equal(faded[:kept], plain[:kept])
    assert 0 < faded[-500:].std() < 0.2 * plain[len(faded) - 500 : len(faded)].std()

    (tmp_path / "rows.csv").write_text("id,text,drums,seconds\na,,true,0.1\nb,,true,")
    assert (
        command(*line, "task=batch", "task.requests_file=rows.csv", "task.output_dir=data", "output.seconds=0.2")[0]
        == 0
    )
    assert [row["duration"] for row in lines_of(tmp_path / "data" / "metadata.jsonl")] == [0.1, 0.2]


def meters_of(path):
    """Return an MP3's samples, and what FFmpeg's meters read of all of them: the RMS and the true peak, in dB."""
    with av.open(path) as file:
        stream = file.streams.audio[0]
        assert (stream.name[:3], stream.rate, stream.channels, stream.bit_rate) == ("mp3", 44100, 1, 192_000)
        audio = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(stream)])
    meters = FilterGraph([("astats", "metadata=1"), ("ebur128", "metadata=1:peak=true")], Layout(44100))
    meters.push(audio)
    rms = float(meters.readings["lavfi.astats.Overall.RMS_level"])
    return audio, rms, 20 * np.log10(float(meters.readings["lavfi.r128.true_peak"]))


def test_the_small_voice_goes_from_a_preview_to_chapters_for_acx_in_two_voices_with_one_line_retaken(
    command, run, sent, tmp_path
):
    fetch_trained_models()
    pages = [
        '<section epub:type="imprint"><p>Printed in Wales.</p></section>',
        '<p>The queen opened the wooden door.</p><p><voice name="Tom">Her uncle carried an empty basket.</voice></p>',
        "<p>The small voice lacks these words.</p>",
        '<p><sub alias="The captain">Siobhán</sub> painted a yellow boat.</p>',
    ]
    titles = ["Imprint", "Ebb", "Slack", "Flood"]
    (tmp_path / "book.epub").write_bytes(epub(pages, [(f"page%20{n}.xhtml", title) for n, title in enumerate(titles)]))
    status, preview, _ = command("task=info", "input.text_file=book.epub")  # its checkpoint is not there
    assert (status, re.findall(r"(\d) +\d+ +0:00:0\d  (\w+)", preview)) == (0, list(zip("1234", titles, strict=True)))
    assert ("Imprint  [the publisher's" in preview, "voices     Tom" in preview) == (True, True)

    line = [*SMALL_VOICE, "input.text_file=book.epub", "input.chapters=2,4", "input.language=en", "input.cast={Tom: 1}"]
    first = run(*line)
    assert [each.speaker for each in sent] == [None, "1", None]
    second = run(*line, "task.retake=[3]", "output.split=chapters", "output.path=book.m4b")
    assert (len(sent), changed(sounds_in(first), sounds_in(second))) == (1, [3])
    with av.open(tmp_path / "book-04-flood.m4b") as file:
        assert [file.metadata[key] for key in ("title", "album", "track")] == ["Flood", "Tides & Times", "4/4"]

    heard = run(*line, "experiment=acx", f"task.asr={WHISPER}")
    pieces = result_in(heard)["pieces"]
    assert (sent, [(each["take"], each["fault"]) for each in pieces]) == ([], [(1, None), (2, None), (1, None)])
    checks = [json.loads(np.load(path)["notes"].item())["check"] for path in tmp_path.glob("outputs/pieces/*/*.npz")]
    assert sum(check["errors"] for check in filter(None, checks)) <= 2
    cues = re.findall(r"00:00:(\S+) --> 00:00:(\S+)\n(.+)", (heard / "words.srt").read_text().replace(",", "."))
    assert " ".join(word for _, _, word in cues[12:]) == "Siobhán painted a yellow boat."
    assert pieces[2]["start"] <= float(cues[12][0]) < pieces[2]["start"] + 0.3
    assert pieces[2]["end"] - 0.6 < float(cues[-1][1]) <= pieces[2]["end"]

    files = sorted(heard.glob("chapters/*.mp3"))
    assert [path.name for path in files] == ["book-02-ebb.mp3", "book-04-flood.mp3"]
    for audio, rms, peak in map(meters_of, files):
        assert (-23 < rms < -18, peak < -3) == (True, True)
        for room_tone in (audio[: 44100 - 2000], audio[-3 * 44100 + 2000 :]):
            assert -90 < 20 * np.log10(room_tone.std()) < -60
