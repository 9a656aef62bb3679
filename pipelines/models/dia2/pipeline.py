"""`pipeline=dialogue`."""

import logging
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import torch

from ....components.cache.options import Cache
from ....components.codecs.mimi import Mimi
from ....components.codecs.mimi_decoder import read_decoder
from ....components.errors import InputError, brief
from ....components.graph.placement import Placement
from ....components.graph.policy import GraphPolicy
from ....components.kernels.base import KernelChoice, Kernels
from ....components.runtime.streams import CudaStream
from ....components.sampling.samplers import Sampler
from ....components.text.wrapping import unwrap
from ...engine.sequence import Job
from ...parts import Parts
from ...pieces import piece_bounds, piece_seed
from ...pipeline import Plan
from ...request import pop_text, refuse_beside_demo
from ...sound import SoundPipeline
from .model import ACTION_SAMPLING, AUDIO_SAMPLING, DEFAULT_CHECKPOINT, SPEAKER_TAGS, Dia2
from .network import BRANCHES, Admission, DialogueFrames
from .piece import Piece, closing_steps, first_free_step
from .prefix import Prefix, PrefixMaker
from .request import DialogueRequest
from .script import Entry, parse_script, split_script

log = logging.getLogger(__name__)

DEMO_TEXT = "[S1] Is this stepgraph? [S2] It is. (laughs) One replay a frame."
PREFIX_KEYS = ("prefix_audio_1", "prefix_words_1", "prefix_audio_2", "prefix_words_2")


class Dialogue(SoundPipeline[DialogueRequest]):
    """Dia2 from a script to sound. `model` is a `Dia2`, a hub id or a folder; `rows` pieces can run at once."""

    name = "dialogue"
    input_keys = ("text", "text_file", *PREFIX_KEYS, "include_prefix", "whisper")
    grouped_keys: ClassVar = {"guidance": ("scale", "filter_k")}
    times_words = True
    _other_heads, _most_branches = ("depth", "action"), BRANCHES

    def __init__(
        self,
        model: Dia2 | str | os.PathLike = DEFAULT_CHECKPOINT,
        *,
        codec: Mimi | None = None,
        graph: GraphPolicy | None = None,
        cache: Cache | None = None,
        kernels: KernelChoice | None = None,
        sampler: Sampler | None = None,
        device: str | torch.device = "auto",
        dtype: str | torch.dtype = "auto",
        rows: int = 1,
    ) -> None:
        super().__init__(
            graph=graph, cache=cache, kernels=kernels, sampler=sampler, device=device, dtype=dtype, rows=rows
        )
        self._codec = codec = self._check_kind("codec", codec or Mimi(), Mimi)
        self._model = self._take_model(model, Dia2)
        self._codec_config, self._codec_source = codec.open(self._model)
        self.sample_rate, self.codebooks = self._codec_config.sample_rate, self._model.config.codebooks
        self.frame_seconds = 1 / self._codec_config.frames_per_second
        self._backbone = self._model.config.backbone
        self._prefixes = PrefixMaker(self._model, self._codec_config, self._codec_source, self.device)

    def request_from(self, inputs: dict[str, Any], **common: Any) -> DialogueRequest:
        text, options = pop_text(inputs, tidy=unwrap)
        if text is None:
            refuse_beside_demo(options, PREFIX_KEYS)
        return DialogueRequest(DEMO_TEXT if text is None else text, **options, **common)

    def close(self) -> None:
        self._prefixes.encoder.release()
        super().close()

    def _plan(self, request: DialogueRequest) -> Plan:
        if not isinstance(request, DialogueRequest):
            raise InputError(
                f"The request is {brief(request)}. Give a DialogueRequest, as in DialogueRequest('[S1] Hi.')."
            )
        config, tokenizer, sampler = self._model.config, self._model.tokenizer, self._sampler_for(request)
        entries = parse_script(request.text, tokenizer, self._codec_config.frames_per_second)
        clips = self._prefixes.read(request)
        prefix_frames = sum(clip.frames for clip in clips)
        room = config.context - first_free_step(prefix_frames) - closing_steps(config)
        if room < 1:
            raise InputError(
                f"The voice prefixes take {prefix_frames} frames, which leaves the script none of the model's context "
                f"of {config.context}. Shorten them."
            )
        self._cache.check_fits(prefix_frames + 1, max(config.delays) - 1)
        cut_first = request.max_frames is not None and request.max_frames <= room
        pieces = split_script(entries, None if cut_first else room, tokenizer)
        lengths = [sum(entry.usual_steps for entry in piece) for piece in pieces]

        def start() -> Iterator[Job]:
            voiceless = {entry.speaker for entry in entries} - set(SPEAKER_TAGS[: len(clips)])
            if len(pieces) > 1 and voiceless:
                log.warning(
                    "The script is too long for the model's context, so it is spoken in %d pieces, and the voice of %s "
                    "will change between them. To hold it, give a voice prefix (input.prefix_audio_1 and _2).",
                    *(len(pieces), " and ".join(sorted(voiceless))),
                )
            return self._jobs(request, sampler, self._prefixes.make(clips), pieces, lengths)

        kept = first_free_step(prefix_frames) if request.include_prefix else 0
        return Plan(start, len(pieces), sum(lengths) if len(pieces) > 1 else None, kept_frames=kept)

    def _jobs(
        self,
        request: DialogueRequest,
        sampler: Sampler,
        prefix: Prefix,
        scripts: Sequence[Sequence[Entry]],
        lengths: Sequence[int],
    ) -> Iterator[Job]:
        config, first = self._model.config, sampler.first_values(AUDIO_SAMPLING)
        sampling = first, sampler.head_values("depth", first), sampler.head_values("action", ACTION_SAMPLING)
        guidance = request.branches, request.guidance_scale, request.guidance_filter_k
        for index, (script, (fewest, most)) in enumerate(zip(scripts, piece_bounds(request, lengths), strict=True)):
            piece = Piece(config, self._model.tokenizer.bos, prefix, script, request.include_prefix and index == 0)
            job = Job(
                Admission(piece.prompt, *sampling, *guidance),
                len(prefix.codes) + 1,
                piece_seed(request, index),
                min_frames=fewest + piece.kept_frames,
                max_frames=most + piece.kept_frames,
                is_last=index == len(scripts) - 1,
                is_paced=len(scripts) == 1,
                branches=request.branches,
                lag=piece.lag,
                collate=piece.collate,
            )
            frames = config.context - piece.first_step - piece.lag
            warning = (
                f"The speech was cut after {frames} frames, at the end of the model's context. The timestamps show "
                "how far it got: split the script there, or shorten its voice prefixes."
            )
            job.stop_at(frames, "budget", warning)
            job.stop_within_cache(self._cache, "speech")
            yield job

    def _build(self, kernels: Kernels, dtype: torch.dtype, cuda_stream: CudaStream, placement: Placement) -> Parts:
        codec = self._build_codec(partial(read_decoder, self._codec_config), kernels, dtype, placement)
        weights = self._model.load(self.device, dtype, placement)
        maker = DialogueFrames(self._model.config, weights, kernels, self._cache, self._graph, cuda_stream, self._rows)
        return Parts(maker, codec, self._model.source.fingerprint())
