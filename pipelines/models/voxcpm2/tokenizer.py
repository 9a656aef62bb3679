"""VoxCPM2's tokenizer, which gives each Chinese character a token of its own."""

import re
from pathlib import Path

from ....components.loading.tokenizer import JsonTokenizer

CHINESE_WORD = re.compile("[\u4e00-\u9fff]{2,}")
BLANK = "▁"  # as a token spells it


class CharacterSplittingTokenizer(JsonTokenizer):
    """The vocabulary has tokens for whole Chinese words, but the model was trained on their characters."""

    def __init__(self, folder: Path, vocabulary: int) -> None:
        super().__init__(folder, vocabulary)
        self._unknown = self.id_of(self.special_token("unk_token", "<unk>"))

    def encode(self, text: str) -> list[int]:
        encoding = self.backend.encode(text, add_special_tokens=False)
        ids: list[int] = []
        for token, number in zip(encoding.tokens, encoding.ids, strict=True):
            word = token.replace(BLANK, "")
            if CHINESE_WORD.fullmatch(word) and self.backend.token_to_id(word) is not None:
                ids += map(self._id_of_character, word)
            else:
                ids.append(number)
        return ids

    def _id_of_character(self, character: str) -> int:
        number = self.backend.token_to_id(character)
        return self._unknown if number is None else number
