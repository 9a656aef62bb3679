"""MusicCoCa: a text or a recording to Magenta's style tokens. It is published as TFLite graphs, and runs on the CPU."""

import threading
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ....components.errors import CheckpointError, InputError, first_line
from .config import STYLE_CODES, STYLE_LEVELS
from .runtime_notices import without_runtime_notices

FOLDER = "resources/musiccoca"
GRAPHS = ("text_encoder", "mapper", "audio_preprocessor", "music_encoder", "pretrained_vector_quantizer")
FILES = (f"{FOLDER}/spm.model", *(f"{FOLDER}/{name}.tflite" for name in GRAPHS))
SAMPLE_RATE, CLIP_SAMPLES = 16000, 160_000
TEXT_POSITIONS, START_ID = 128, 1


def require_runtime() -> None:
    try:
        import ai_edge_litert.interpreter  # noqa: F401
        import sentencepiece  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"A prompt needs MusicCoCa's runtime ({first_line(error)}). "
            "Install it with `pip install ai-edge-litert sentencepiece`, or give input.style_tokens."
        ) from None


class MusicCoCa:
    """Safe from several threads. Each graph loads with its first use."""

    def __init__(self, checkpoint: Path) -> None:
        import sentencepiece

        self._folder, self._lock = checkpoint / FOLDER, threading.Lock()
        self._graphs: dict[str, Any] = {}
        try:
            self._pieces = sentencepiece.SentencePieceProcessor(model_proto=(self._folder / "spm.model").read_bytes())
        except (OSError, RuntimeError) as error:
            raise _damaged(self._folder / "spm.model", error) from None

    def embed_text(self, key: str, text: str) -> np.ndarray:
        ids = [START_ID, *self._pieces.encode(text.lower())]
        if len(ids) > TEXT_POSITIONS:
            raise InputError(f"{key} takes {len(ids) - 1} tokens, over the limit of {TEXT_POSITIONS - 1}. Shorten it.")
        padding = (np.arange(TEXT_POSITIONS) >= len(ids)).astype(np.float32)
        embedding = self._run("text_encoder", np.pad(ids, (0, TEXT_POSITIONS - len(ids))).astype(np.int32), padding)
        noise = np.random.RandomState(0).randn(embedding.size).astype(np.float32)  # fixed, as in the original
        mapped = self._run("mapper", embedding, noise)
        return mapped / np.linalg.norm(mapped)

    def embed_audio(self, audio: np.ndarray) -> np.ndarray:
        """From `[samples]` at `SAMPLE_RATE`."""
        clips = np.pad(audio, (0, -len(audio) % CLIP_SAMPLES)).reshape(-1, CLIP_SAMPLES)
        return np.mean([self._run("music_encoder", self._run("audio_preprocessor", clip)) for clip in clips], 0)

    def tokens_of(self, embedding: np.ndarray) -> list[int]:
        tokens = self._run("pretrained_vector_quantizer", embedding.astype(np.float32))
        return tokens[:STYLE_LEVELS].astype(int).tolist()

    def _run(self, name: str, *inputs: np.ndarray) -> np.ndarray:
        """Inputs are told apart by dtype, and then by order. All arrays are flat on this side."""
        from ai_edge_litert.interpreter import Interpreter

        path = self._folder / f"{name}.tflite"
        with self._lock:
            try:
                if name not in self._graphs:
                    with without_runtime_notices():
                        graph = Interpreter(model_path=str(path))
                        graph.allocate_tensors()
                    self._graphs[name] = graph
                graph = self._graphs[name]
                places = sorted(graph.get_input_details(), key=lambda place: place["dtype"] != inputs[0].dtype)
                for place, values in zip(places, inputs, strict=True):
                    graph.set_tensor(place["index"], values.reshape(place["shape"]))
                graph.invoke()
            except (ValueError, RuntimeError) as error:
                raise _damaged(path, error) from None
            return graph.get_tensor(graph.get_output_details()[0]["index"]).ravel()


class DummyMusicCoCa:
    """For random weights: any prompt gives some tokens of its own."""

    def embed_text(self, key: str, text: str) -> np.ndarray:
        return self.embed_audio(np.frombuffer(text.lower().encode(), np.uint8))

    def embed_audio(self, audio: np.ndarray) -> np.ndarray:
        return np.random.default_rng(zlib.crc32(audio.tobytes())).random(STYLE_LEVELS)

    def tokens_of(self, embedding: np.ndarray) -> list[int]:
        return (embedding * STYLE_CODES).astype(int).tolist()


def _damaged(path: Path, error: Exception) -> CheckpointError:
    return CheckpointError(f"{path} is damaged, or not MusicCoCa's ({first_line(error)}). Download it again.")
