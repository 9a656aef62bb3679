"""`stepgraph.model_tools` has the helpers with which the built-in models check settings and read files.

A model needs none of them, but they give your model the same messages and limits as the built-in ones. Where a helper
takes a `key`, give it the name that users type, such as `"input.ref_audio"`. Its errors then name that key.
"""

from .components.audio.midi_file import read_midi_changes
from .components.audio.recording import Recording, read_recording
from .components.audio.resampling import resample
from .components.audio.whisper import Whisper, clip_of, find_whisper
from .components.codecs.convolution import convolve_clip, read_taps
from .components.errors import CheckpointUnavailableError, brief, first_line, unknown_choice, unused_key
from .components.files import stamp_of, unreadable, user_path
from .components.loading.adapter import refuse_adapter
from .components.loading.chat_tokenizer import TOKENIZER_FILES, ChatTokenizer
from .components.loading.checkpoint import CONFIG, WEIGHTS, is_file_name
from .components.loading.file_table import FileTable
from .components.loading.rank_tokenizer import RankTokenizer
from .components.loading.text_file import read_exact_text, read_text_file
from .components.loading.tokenizer import QWEN2_FILES, Qwen2Tokenizer
from .components.loading.weights import FoundShapes
from .components.runtime.installation import import_torchaudio
from .components.runtime.memory import free_unused_memory
from .components.sampling.noise import Vocabulary
from .components.sampling.samplers import Nucleus, Penalty, Temperature
from .components.text.breaks import break_tags_in, open_break_start
from .components.text.languages import base_language
from .components.text.sentences import Break, breaks_in, has_speech, has_words, last_word_end
from .components.text.word_timings import TimedWord, WordTimings, read_word_timings
from .components.tracking.schedule import read_schedule
from .components.validation import UNCHECKED, Count, Give, Positive, Text, longest, validate, validated
from .pipelines.contract.request import DEFAULT_WHISPER, FromFile, RecordingField, WhisperField
from .pipelines.speech.reference import LONGEST_RECORDING_SECONDS

__all__ = [
    "CONFIG",
    "DEFAULT_WHISPER",
    "LONGEST_RECORDING_SECONDS",
    "QWEN2_FILES",
    "TOKENIZER_FILES",
    "UNCHECKED",
    "WEIGHTS",
    "Break",
    "ChatTokenizer",
    "CheckpointUnavailableError",
    "Count",
    "FileTable",
    "FoundShapes",
    "FromFile",
    "Give",
    "Nucleus",
    "Penalty",
    "Positive",
    "Qwen2Tokenizer",
    "RankTokenizer",
    "Recording",
    "RecordingField",
    "Temperature",
    "Text",
    "TimedWord",
    "Vocabulary",
    "Whisper",
    "WhisperField",
    "WordTimings",
    "base_language",
    "break_tags_in",
    "breaks_in",
    "brief",
    "clip_of",
    "convolve_clip",
    "find_whisper",
    "first_line",
    "free_unused_memory",
    "has_speech",
    "has_words",
    "import_torchaudio",
    "is_file_name",
    "last_word_end",
    "longest",
    "open_break_start",
    "read_exact_text",
    "read_midi_changes",
    "read_recording",
    "read_schedule",
    "read_taps",
    "read_text_file",
    "read_word_timings",
    "refuse_adapter",
    "resample",
    "stamp_of",
    "unknown_choice",
    "unreadable",
    "unused_key",
    "user_path",
    "validate",
    "validated",
]
