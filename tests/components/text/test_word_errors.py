import pytest

from stepgraph.components.text.word_errors import seed_tts_error_rate, word_errors


@pytest.mark.parametrize(
    ("language", "text", "transcript"),
    [
        ("en", "The number is four two nine.", "The number is 429."),
        ("en", "The number is seven one three eight five six.", "The number is 7, 1, 3, 8, 5, 6."),
        ("en", "The number is nine zero zero one.", "The number is 9 0 0 1."),
        ("en", "The number is six three.", "The number is 6-3."),
        ("en", "The number is six three.", "The number is 6.3."),
        ("en", "The number is zero zero two one.", "The number is 0021."),
        ("en", "Dial four two for 47 dollars.", "Dial 4, 2 for $47."),
        ("en", "Your code is 4291.", "Your code is 4, 2, 9, 1."),
        ("en", "I don’t think it’s late, and we’ll wait.", "I don't think it's late, and we'll wait."),
        ("en", "He left (on Monday) at [about] noon.", "He left on Monday at about noon."),
        ("en", '[S1] Well <laugh> go. <break time="1s"/> [S2] (sighs) No.', "Well, go. [Music] No."),
        ("zh", "这条路有二十五公里。", "这条路有25公里。"),
        ("zh", "这条路有25公里。", "這條路有二十五公里"),
        ("zh", "二〇二四年，两个人涨了百分之三点五，共一万二千元。", "2024年,2个人涨了3.5%,共12,000元"),
        ("ja", "二十五歳です。", "25歳です"),
        ("ko", "이십오 킬로미터", "25 킬로미터"),
        ("de", "Am dritten Mai kamen fünfundzwanzig Gäste.", "Am 3. Mai kamen 25 Gäste."),
        ("fr", "J’ai quatre-vingt-dix ans.", "J'ai 90 ans."),
        ("ru", "Ещё две книги.", "Еще 2 книги."),
    ],
)
def test_another_way_to_write_the_same_speech_is_no_error(language, text, transcript):
    assert word_errors(text, transcript, language, {})[0] == 0


@pytest.mark.parametrize(
    ("language", "text", "transcript", "expected"),
    [
        ("en", "The number is four two nine.", "The number is 439.", (1, 6)),
        ("en", "The number is zero four two.", "The number is 42.", (1, 6)),
        ("en", "It is 25 miles.", "It is 2.5 miles.", (1, 4)),
        ("en", "The queen opened the wooden door (before breakfast).", "The queen opened the wooden door.", (2, 8)),
        ("en", "The baker sold seven candles (on Monday, behind the church).", "", (10, 10)),
        ("en", "(laughs)", "Hello.", (1, 1)),
        ("zh", "有二十五公里（大约）。", "有26公里", (3, 8)),
        ("zh", "二二四年", "2024年", (3, 4)),
        ("hi", "किताब पढ़ो", "कातिब पढ़ो", (1, 2)),
        ("haw", "He 2 hale.", "He 3 hale.", (1, 3)),
    ],
)
def test_a_wrong_or_missing_word_counts(language, text, transcript, expected):
    assert word_errors(text, transcript, language, {}) == expected


@pytest.mark.parametrize(
    ("language", "text", "transcript", "rate"),
    [
        ("en", "It's four (or so), well-known.", " it's 4 or so wellknown", 1 / 5),
        ("en", "It’s late.", "It's late.", 1 / 2),
        ("en", "Go - now.", "", 1),
        ("zh", "这条路，有二十五公里。", "這條路有25公里", 3 / 9),
        ("zh", "用 App 付", "用app付", 1 / 5),
        ("de", "Ja.", "Ja.", None),
        ("en", "...", "Hi.", None),
    ],
)
def test_seed_tts_eval_s_rules_remove_only_punctuation_and_case(language, text, transcript, rate):
    assert seed_tts_error_rate(text, transcript, language) == rate
