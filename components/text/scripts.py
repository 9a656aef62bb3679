"""Ranges of characters, for use inside a regular expression's brackets."""

HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
KANA = "\u3040-\u30ff\uff66-\uff9f"
HANGUL = "\uac00-\ud7af"
UNSPACED = f"{HAN}{KANA}\u3001-\u303f\uff01-\uff65"  # written with no spaces between words, punctuation included
