"""A book through the command: its layout, resuming, bad pieces and one voice."""

import shutil
import signal
import sys
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from stepgraph import Pipeline, SpeechRequest
from stepgraph.components.files import claimed
from stepgraph.components.text.subtitles import words_of_subtitles
from stepgraph.pipelines.speech.model import SpeechModel
from stepgraph.pipelines.speech.prompted_pieces import PromptedPieces
from stepgraph.pipelines.tasks.offline.store import Store
from tests import dialogues
from tests.books import ENDS_SOON, SMALL_VOICE, TINY_TALKER, epub, killed, picture, pretend_to_hear, result_in
from tests.listening import DATA, WHISPER, fetch_trained_models, heard_in, words_of
from tests.pipelines.models.csm.test_csm import save_tiny_csm
from tests.support import TINY_CODEC, TINY_DESIGN, EndsSoon, tiny_talker

BOOK = """# One

The ferry left. <break time="250ms"/> Siobhan waved.

Yes.

# Two

Yes.

It came back at noon, with the tide, and with every one of the people who had gone out on it.
"""
RUN = ["input.text_file=book.md", "hydra.run.dir=run"]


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


def texts(requests):
    taken = [request.text for request in requests]
    requests.clear()
    return taken


def test_pieces_have_their_pauses_offsets_cues_and_chapters(command, tmp_path, sent):
    av = pytest.importorskip("av", minversion="18")
    (tmp_path / "cover.png").write_bytes(picture())
    tags = ["output.path=book.m4b", "output.title=Out, and ${back}", "output.cover=cover.png"]
    assert command(*ENDS_SOON, *RUN, *tags, "output.speed=2", "output.sample_rate=16000")[0] == 0
    result, prose = result_in(tmp_path / "run"), (tmp_path / "run" / "prose.txt").read_text()
    pieces, said = result["pieces"], texts(sent)
    assert said[:6] == ["One", "The ferry left.", "Siobhan waved.", "Yes.", "Two", "Yes."]
    assert [prose[piece["text_start"] : piece["text_end"]] for piece in pieces] == said
    gaps = [after["start"] - before["end"] for before, after in pairwise(pieces)]
    assert gaps == pytest.approx([0.25, 0.125, 0.25, 1, 0.25, 0.25])
    assert pieces[-1]["end"] == result["audio_seconds"] == soundfile.info(tmp_path / "run" / "audio.wav").duration
    assert len({piece["seed"] for piece in pieces}) == 7
    assert words_of_subtitles((tmp_path / "run" / "speech.srt").read_text()) == " ".join(said)
    with av.open(tmp_path / "book.m4b") as file:
        chapters = [(each["metadata"]["title"], float(each["start"] * each["time_base"])) for each in file.chapters()]
        assert (file.metadata["title"], len(file.streams.video)) == ("Out, and ${back}", 1)
    assert chapters == [("One", 0), ("Two", pytest.approx(pieces[4]["start"], abs=1e-3))]
    assert not any(word in (tmp_path / "run" / "result.json").read_text() for word in ("ferry", "Two", "back}", ".png"))


def test_a_rerun_makes_only_what_changed(command, tmp_path, sent):
    def rerun(*more):
        assert command(*ENDS_SOON, *RUN, *more)[0] == 0
        return texts(sent)

    assert (len(rerun()), rerun("output.sample_rate=8000", "task.chapter_pause=1", "batch.rows=2")) == (7, [])
    (tmp_path / "book.md").write_text("Yes.\n\n" + BOOK.replace("ferry", "boat"))
    assert rerun() == ["The boat left.", "Yes."]
    (tmp_path / "names.txt").write_text("Siobhan: Shivawn")
    assert rerun("input.lexicon=names.txt") == ["Siobhan waved."]
    assert len(list(tmp_path.glob("run/pieces/*.npz"))) == 10
    assert rerun("input.lexicon=names.txt", "task.prune=true") == []
    stored = sorted((tmp_path / "run" / "pieces").glob("*.npz"))
    damaged = bytearray(stored[0].read_bytes())
    damaged[1000] ^= 1
    stored[0].write_bytes(damaged)
    assert (len(stored), len(rerun("input.lexicon=names.txt")), result_in(tmp_path / "run")["pieces_made"]) == (8, 1, 1)
    assert len(rerun("input.lexicon=names.txt", "sampler.temperature=0.5")) == 8
    assert rerun("input.lexicon=names.txt") == []  # the run with other settings erased nothing


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_an_interrupted_book_ends_with_the_bytes_of_an_unbroken_one(command, tmp_path, sent, monkeypatch, device):
    line = [*TINY_TALKER, *RUN, "task.attempts=1", "model.weights=random", f"device={device}", "dtype=float32"]
    assert command(*line, "hydra.run.dir=unbroken")[0] == 0
    with monkeypatch.context() as patch:
        put = Store.put
        patch.setattr(Store, "put", lambda *given: (put(*given), patch.undo(), signal.raise_signal(signal.SIGINT)))
        status, output, _ = command(*line)
    assert (status, "with hydra.run.dir=" in output, result_in(tmp_path / "run")["finish_reason"]) == (
        130,
        True,
        "cancelled",
    )
    assert command(*line)[0] == 0
    assert 0 < result_in(tmp_path / "run")["pieces_made"] < 7
    for name in ("audio.wav", "codes.npy", "speech.srt"):
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()


def test_max_frames_bounds_the_whole_book(command, tmp_path, sent):
    status, _, errors = command(*ENDS_SOON, *RUN, "max_frames=5")
    result = result_in(tmp_path / "run")
    assert ([piece["frames"] for piece in result["pieces"]], result["finish_reason"]) == ([2, 2, 1], "max_frames")
    assert (status, "before the end of its text" in errors, len(np.load(tmp_path / "run" / "codes.npy"))) == (
        0,
        True,
        5,
    )


@pytest.fixture
def cut(monkeypatch):
    """How many more times each text misses its end."""
    left = {}

    def closed(writer, sequence, text, close=PromptedPieces._close):
        close(writer, sequence, text)
        if left.get(text):
            left[text] -= 1
            sequence.stop_at(1, "budget", "It was cut.")

    monkeypatch.setattr(PromptedPieces, "_close", closed)
    return left


def test_a_cut_piece_takes_other_seeds_and_one_that_stays_bad_is_listed(command, tmp_path, sent, cut):
    cut |= {"One": 2, "Two": 4}
    status, output, errors = command(*ENDS_SOON, *RUN)
    result, seeds = result_in(tmp_path / "run"), [request.seed for request in sent if request.text == "One"]
    one, two = (result["pieces"][index] for index in (0, 4))
    assert (len(set(seeds)), one["seed"], one["attempts"], one["fault"], one["frames"]) == (3, seeds[2], 3, None, 2)
    assert (status, result["finish_reason"], two["attempts"], two["fault"]) == (0, "budget", 3, "It was cut.")
    assert errors == "warning: Piece 5, at 0:00:03: It was cut. That is the best of 3 attempts.\n"
    assert "1 retried with another seed; 1 still bad" in output
    sent.clear()
    assert ("Piece 5" in command(*ENDS_SOON, *RUN)[2], texts(sent)) == (True, [])
    assert (command(*ENDS_SOON, *RUN, "task.attempts=4")[2], texts(sent)) == ("", ["Two", "Two"])


def test_a_lone_sentence_is_made_again_too_unless_the_draw_is_greedy(command, tmp_path, sent, cut):
    cut["Hi."] = 1
    assert command(*ENDS_SOON, "input.text=Hi.", "hydra.run.dir=run", "seed=4")[2] == ""
    (piece,) = result_in(tmp_path / "run")["pieces"]
    assert ([request.seed for request in sent], piece["finish_reason"]) == ([4, piece["seed"]], "end")
    assert soundfile.info(tmp_path / "run" / "audio.wav").frames == 2 * 1920
    cut["Hi."] = 1
    assert (
        command(*ENDS_SOON, "input.text=Hi.", "sampler.temperature=0", "sampler.depth.temperature=0")[2]
        == "warning: It was cut.\n"
    )


def test_of_attempts_with_wrong_words_the_least_wrong_is_kept(command, tmp_path, sent, monkeypatch):
    pretend_to_hear(monkeypatch, iter(["Nothing at all", "The ferry went out", "No"]).__next__)
    _, _, errors = command(*ENDS_SOON, "input.text=The ferry left today.", "task.asr=deaf", "hydra.run.dir=run")
    assert "Whisper heard 2 errors in its 4 words" in errors
    assert "times are only estimated" in errors
    assert result_in(tmp_path / "run")["pieces"][0]["seed"] == sent[1].seed


def test_voice_design_speaks_one_piece_and_its_base_clones_that_for_the_others(command, tmp_path, sent):
    line = [
        *ENDS_SOON,
        *RUN,
        f"model.checkpoint={TINY_DESIGN}",
        f"codec.checkpoint={TINY_CODEC}",
        "input.instruct=Deep.",
        "input.stream_text=false",
    ]
    assert command(*line)[0] == 0
    designed, *clones = sent
    assert (designed.instruct, designed.text.startswith("It came back"), len(clones)) == ("Deep.", True, 6)
    assert {(clone.instruct, clone.voice.text, len(clone.voice.embedding) > 0) for clone in clones} == {
        (None, designed.text, True)
    }
    sent.clear()
    (tmp_path / "book.md").write_text(BOOK.replace("ferry", "boat"))
    assert (command(*line)[0], texts(sent)) == (0, ["The boat left."])
    alone = shutil.copytree(TINY_DESIGN, tmp_path / "design")
    status, _, errors = command(*line, f"model.checkpoint={alone}")
    assert (status, "Name its folder in task.clone_checkpoint" in errors, sent) == (1, True, [])
    assert command(*line, "task.clone_checkpoint=null")[0] == 0
    assert {request.instruct for request in sent} == {"Deep."}
    assert "voice changes" in result_in(tmp_path / "run")["notices"][0]


def test_spelling_out_numbers_makes_only_the_pieces_with_numbers_again(command, tmp_path, sent):
    (tmp_path / "book.md").write_text("The ferry left at noon.\n\nThere were 12 people on it.\n\nIt came back.")
    line = [*ENDS_SOON, "input.text_file=book.md", "task.attempts=1"]
    assert command(*line)[0] == 0
    sent.clear()
    assert (command(*line, "input.normalize=false")[0], sent) == (0, [])
    assert (command(*line, "input.normalize=true")[0], texts(sent)) == (0, ["There were 12 people on it."])


def test_csm_s_pieces_lean_on_the_opening_one(command, tmp_path, sent):
    save_tiny_csm(tmp_path / "csm")
    line = [
        *TINY_TALKER,
        *RUN,
        "model=csm_1b",
        "model.checkpoint=csm",
        "task.attempts=1",
        "min_frames=40",
        "max_frames=40",
    ]
    assert command(*line)[0] == 0
    opening, *others = sent
    assert (opening.voice, {request.voice.text for request in others}) == (None, {opening.text})
    sent.clear()
    (tmp_path / "book.md").write_text(BOOK.replace("at noon", "at dusk"))
    assert (command(*line)[0], len(sent)) == (0, 7)


def test_a_script_s_chapters_keep_their_speakers_and_hear_the_opening(command, tmp_path, sent):
    script = '# Yes\n\nS1: here\n\nS2: today <break time="160ms"/> here\n\n# Today\n\nhere\n\n[S1] Yes'
    (tmp_path / "book.md").write_text(script)
    assert command(*dialogues.QUICK, *RUN, "graph=eager", "guidance.scale=1", "cache.capacity=208")[:3:2] == (0, "")
    assert [word.text for word in sent[1].prefix_audio_1.words] == ["[S1] Yes", "[S1] here", "[S2] today", "here"]
    assert texts(sent) == ['Yes [S1] here [S2] today <break time="0.160s"/> here', "[S2] Today here [S1] Yes"]
    result = result_in(tmp_path / "run")
    assert [word for word, _ in result["timestamps"]] == ["Yes", "here", "today", "here", "Today", "here", "Yes"]
    assert result["timestamps"][3][1] < result["chapters"][1]["start"] <= result["timestamps"][4][1]


def test_a_stream_respells_too_and_reads_no_break_aloud():
    with tiny_talker(sampler=EndsSoon()) as talker:
        typed, live, plain, broken = talker.generate(
            [
                SpeechRequest("Hi, Siobhan.", lexicon={"Siobhan": "Shivawn"}, stream_text=True),
                SpeechRequest(iter(["Hi, Sio", "bhan."]), lexicon={"Siobhan": "Shivawn"}),
                SpeechRequest("Hi, Shivawn.", stream_text=True),
                SpeechRequest('Hi, Shivawn. <break time="1s"/>', stream_text=True),
            ]
        )
    assert typed.codes.tolist() == live.codes.tolist() == plain.codes.tolist() == broken.codes.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (['input.text=Hi <break time="soon"/>'], "malformed break"),
        (['input.text=Hi <break time="9999s"/>'], "over the limit of 600 s"),
        (['input.text=<break time="1s"/>'], "no letter or digit"),
        (["output.speed=9"], "output.speed is 9. Give a number from 0.5 to 4"),
        (["output.loudness=18"], "from -50 to -10"),
        (["task=benchmark", "output.speed=2"], "is for task=generate and task=batch"),
        (["output.title=Tides", "output.path=a.flac"], "ends in .m4b"),
        (["output.cover=book.md", "output.path=a.m4b"], "no JPEG or PNG"),
        (["input.lexicon=none.txt"], "can't be read"),
        ([*RUN, "task.asr=nobody/nothing"], "could not be fetched"),
        (RUN, "Another run is at work"),
    ],
)
def test_bad_input_is_refused_before_any_speech(command, tmp_path, sent, arguments, message):
    with claimed(tmp_path / "run", tmp_path / "run" / "pieces"):
        status, _, errors = command(*ENDS_SOON, *arguments)
    assert (status, message in errors, sent) == (1, True, []), errors


CHAPTERS = {
    "The baker sold seven candles": ["The queen opened the wooden door.", "Siobhan painted a yellow boat."],
    "My sister found a paper map": ["Her uncle carried an empty basket.", "The pilot wanted some green apples."],
    "Our teacher cleaned the long ladder": ["His brother borrowed the red bicycle."],
}


def test_the_small_voice_reads_a_book_that_is_killed_midway_and_whisper_hears_it_in_order(command, tmp_path):
    import jiwer

    av = pytest.importorskip("av", minversion="18")
    fetch_trained_models()
    pages = [f"<h1>{title}</h1><p>{'</p><p>'.join(paragraphs)}</p>" for title, paragraphs in CHAPTERS.items()]
    (tmp_path / "book.epub").write_bytes(epub(pages))
    (tmp_path / "names.txt").write_text("Siobhan: the captain")
    line = [*SMALL_VOICE, "input.text_file=book.epub", "input.lexicon=names.txt", "output.path=book.m4b", RUN[1]]
    killed(line, tmp_path, lambda: len(list(tmp_path.glob("run/pieces/*.npz"))) >= 3)
    assert command(*line)[0] == 0
    result = result_in(tmp_path / "run")
    assert (0 < result["pieces_made"] <= 5, result["finish_reason"], list(tmp_path.rglob("*.draft"))) == (
        True,
        "end",
        [],
    )
    with av.open(tmp_path / "book.m4b") as file:
        assert [chapter["metadata"]["title"] for chapter in file.chapters()] == list(CHAPTERS)
        assert (file.metadata["title"], file.metadata["artist"], len(file.streams.video)) == (
            "Tides & Times",
            "Zoë Marsh",
            1,
        )
        audio = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    said = [text.replace("Siobhan", "The captain") for title, rest in CHAPTERS.items() for text in (title, *rest)]
    clips = [audio[round(24000 * piece["start"]) : round(24000 * piece["end"])] for piece in result["pieces"]]
    for text, heard in zip(said[1::3], heard_in(clips[1::3]), strict=True):
        assert jiwer.wer(words_of(text), words_of(heard)) <= 1 / 3, heard


def test_whisper_finds_a_recording_s_words_and_passes_speech_that_has_its_own(command, tmp_path, sent, monkeypatch):
    fetch_trained_models()
    voices, check = [], SpeechModel.check_voice
    monkeypatch.setattr(SpeechModel, "check_voice", lambda model, voice: check(model, voices.append(voice) or voice))
    clone = [f"input.ref_audio={DATA / 'recording.wav'}", f"input.whisper={WHISPER}", "input.speaker=1"]
    status, _, errors = command(
        *SMALL_VOICE, *clone, "input.text=The queen opened the wooden door.", f"task.asr={WHISPER}"
    )
    assert (status, errors, len(sent)) == (0, "", 1)
    assert words_of(voices[-1].text) == "his brother followed the silver clock"
