"""Dia2's tokenizer, for single words."""

from pathlib import Path

from ....components.loading.json_tokenizer import JsonTokenizer
from ....components.loading.tokenizer import DummyTokenizer

SPEAKER_TAGS = ("[S1]", "[S2]")
FALLBACK_BOS = 1  # the original's, where the tokenizer's is 0 or missing


class WordTokenizer(JsonTokenizer):
    def __init__(self, folder: Path, vocabulary: int) -> None:
        from tokenizers import pre_tokenizers

        super().__init__(folder, vocabulary)
        # The original loads it as a GPT2Tokenizer, which splits in this way whatever the file says.
        spaced = bool(self.settings.get("add_prefix_space"))
        self.backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=spaced)
        self.bos: int = self.backend.token_to_id(self.special_token("bos_token", "")) or FALLBACK_BOS
        self.tag_ids = {tag: self.id_of(tag) for tag in SPEAKER_TAGS}


class DummyWordTokenizer(DummyTokenizer):
    bos = FALLBACK_BOS

    def __init__(self, vocabulary: int) -> None:
        super().__init__(vocabulary)
        self.tag_ids = {tag: self.encode(tag)[0] for tag in SPEAKER_TAGS}
