import pytest
from hypothesis import example, given, settings, strategies as st

from stepgraph import InputError
from stepgraph.components.loading.text_file import MAX_BYTES, read_text_file
from stepgraph.components.loading.tokenizer import DummyTokenizer, Qwen2Tokenizer
from tests.support import TINY

TEXT = "It's 早上,\nand the café is open."


@pytest.fixture(scope="module")
def tokenizers():
    import transformers

    return Qwen2Tokenizer(TINY, 557), transformers.Qwen2Tokenizer.from_pretrained(TINY)


@given(st.text() | st.text(" \n\r\t'sSthe captain1.,"))
@example("O'Reilly's iPhone 15, cafe\u0301 สวัสดี 🙂\r\n\r\n  ok")
def test_ids_equal_those_of_transformers(tokenizers, text):
    ours, theirs = tokenizers
    assert ours.encode(text) == theirs.encode(text)


@settings(max_examples=300)
@given(*[st.text() | st.text(" \n\r\t\x1c'relsthe1.,，好e\u0301")] * 2)
def test_the_ids_of_settled_text_never_change(tokenizers, text, more):
    for tokenizer in (tokenizers[0], DummyTokenizer(10**6)):
        ids = tokenizer.encode(text[: tokenizer.stable_length(text)])
        assert tokenizer.encode(text + more)[: len(ids)] == ids


def test_a_word_is_settled_by_the_character_after_it(tokenizers):
    settled = [text[: tokenizers[0].stable_length(text)] for text in ("Hello wor", "Hello world.", "Hi! ", "你好，世")]
    assert settled == ["Hello", "Hello world", "Hi!", "你好"]


@pytest.mark.parametrize("spelling", ["<|im_end|>", "<tts_text_eod>", "<think>"])
def test_special_spellings_stay_plain_text(tokenizers, spelling):
    ours, theirs = tokenizers
    ids = ours.encode(f"Say {spelling} now")
    assert set(ids).isdisjoint(theirs.added_tokens_decoder)
    assert theirs.decode(ids) == f"Say {spelling} now"


def test_the_dummy_makes_about_a_token_a_word():
    assert len(DummyTokenizer(100).encode("assistant\nHello there, 你好")) == 6


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-be", "utf-32-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "  \n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    mark = "\ufeff" * encoding.endswith("be")
    (tmp_path / "text").write_bytes(f"{mark}\n{TEXT}\n\n".replace("\n", line_end).encode(encoding))
    assert read_text_file("key", tmp_path / "text") == TEXT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "can't be read"),
        ("café".encode("cp1252"), "Save it as UTF-8"),
        (b"ab\0\0c", "UTF-8"),
        (b"{\\rtf1\\ansi Dear all}", "an RTF document"),
        (b"%PDF-1.4\n1 0 obj", "a PDF document"),
        (b"PK\3\4\24\0\n word/document.xml", "a DOCX document"),
        (MAX_BYTES + 1, "16 MiB"),
    ],
)
def test_an_unusable_file_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "text").write_bytes(bytes(content))
    with pytest.raises(InputError, match=f"key is .*text.*{message}"):
        read_text_file("key", tmp_path / "text")
