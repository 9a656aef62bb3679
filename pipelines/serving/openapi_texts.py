"""The sentences of the OpenAPI schema, from which the manual's page of HTTP routes is generated."""

from typing import NamedTuple

from .middleware import REQUEST_ID
from .speech_response import FINISH_REASON, MODEL, RATE, SEED, WARNING

SOCKETS = (
    "OpenAPI does not describe WebSockets. The manual has /v1/audio/speech/stream, /v1/realtime and "
    "/v1/audio/music/stream."
)
KEY = (
    "If the server has API keys, every route but the page, `/health` and `/ready` needs the header "
    "`Authorization: Bearer KEY`."
)

SPEECH = (
    "This is OpenAI's speech API, with further fields that OpenAI's client sends as `extra_body`. A field that is left "
    "out or `null` takes the value that the server was started with. Unknown fields are ignored, but the command's own "
    "names, such as `speaker` and `text_file`, are refused. A model of your own can add fields, by `Mark.REMOTE`."
)
SPEECH_FIELDS = {
    "input": "The model says this text, or this script of a dialogue. `serve.max_characters` limits its length.",
    "model": (
        "This model speaks, out of those in `/v1/models`. OpenAI's own names, such as `tts-1`, and no name mean the "
        "first. A server of one model ignores the field."
    ),
    "voice": (
        'The voice is a name in `/v1/audio/voices`, in any letter case, or `{"id": name}`. `default` and OpenAI\'s 13 '
        "names mean the server's default voice, unless `serve.aliases` points them elsewhere."
    ),
    "instructions": (
        "The instructions describe a style, or the voice of a model that designs one. A model that takes none ignores "
        "them, with a warning."
    ),
    "response_format": (
        "The sound comes in this format, which is `mp3` by default. All are mono, and all stream. `pcm` is 16-bit and "
        "little-endian, and `mulaw` and `alaw` are those of G.711."
    ),
    "stream_format": "`audio`, the default, sends the sound's bytes. `sse` sends them inside server-sent events.",
    "speed": "The speech is this many times as fast, at the same pitch. The default is 1.",
    "stream": "`false` sends the file whole, with its true length in its header. The default is `true`.",
    "word_timestamps": (
        "`true` answers with JSON that has the sound and the time of each word. It needs `stream: false`, and a "
        "Whisper in `serve.asr`."
    ),
    "ref_audio": (
        "The model clones this recording for this request alone. Give it as `data:audio/wav;base64,...`, since paths "
        "and URLs are refused. It takes the place of `voice`, which must not name a saved voice too."
    ),
    "ref_text": "This is the transcript of `ref_audio`.",
    "x_vector_only_mode": "`true` makes Qwen3-TTS Base clone `ref_audio` from the speaker's embedding alone.",
    "seed": (
        "This is the seed of the sampling, up to 2^64 - 1. By default each request has a fresh one. In float32 a seed "
        "gives the codes of a run with no other callers. In bfloat16 another batch size rounds differently."
    ),
    "sample_rate": (
        "The sound is resampled to this rate, in Hz. Without it, `pcm` is at 24 kHz and `mulaw` and `alaw` are at "
        "8 kHz, whatever the server's rate, since they have no header to tell it."
    ),
    "trim_silence": "`true` leaves out the opening frames that are below -50 dB.",
    "min_frames": "The model may not end until this many frames exist.",
    "max_frames": "The speech has at most this many frames.",
    "normalize": "`true` spells out numbers, dates and money before the model reads them.",
    "language": "The language of a talker's text is a name such as `german`, an ISO code such as `de`, or `auto`.",
    "stream_text": "`true` feeds Qwen3-TTS one text token a frame, and `false` all the text first.",
    "guidance_scale": "This is the scale of a dialogue's guidance, and 1 turns it off.",
    "guidance_filter_k": "A dialogue's guidance picks this many candidates for each draw, and 0 turns it off.",
    "temperature": "The logits are divided by this number. 0 always takes the likeliest code.",
    "top_k": "Only this many of the likeliest codes can be drawn. 0 keeps all.",
    "top_p": "Only the likeliest codes whose probabilities reach this sum can be drawn.",
    "repetition_penalty": "Codes that were drawn before are made less likely by this factor. 1 has no effect.",
    "penalty_window": "The penalty looks back over this many frames.",
    "depth": "This object has `temperature`, `top_k` or `top_p` for the heads that draw a frame's later codes.",
    "action": "This object has the same keys for the head that paces Dia2's words, or that stops a model of latents.",
}
SPEECH_ANSWER = (
    "The answer is the sound, and its status 200 waits for the first of it. A streamed WAV's sizes are `0xFFFFFFFF`. "
    "AAC and streamed MP3 open with their encoder's lead-in, which lasts about 45 ms at 24 kHz."
)
SPEECH_HEADERS = {
    SEED: "The request was sampled with this seed.",
    RATE: "The sound has this sample rate, in Hz.",
    REQUEST_ID: "The server's log has the request under this id. It is the caller's own, if the request had one.",
    MODEL: "This model spoke. Only a server with `serve.models` sends the header.",
    WARNING: "The request had these warnings before its first sound, if it had any.",
    FINISH_REASON: "The speech ended for this reason. Only an answer to `stream: false` has the header.",
}
SPEECH_EVENTS = (
    "With `stream_format: sse`, each `speech.audio.delta` event has some of the sound in base64 as `audio`. The last "
    "event is `speech.audio.done`, with the `finish_reason`, any `warnings`, and the `usage`, which counts the "
    "prompt's positions as `input_tokens` and the frames as `output_tokens`."
)
TIMED_SPEECH = "With `word_timestamps`, the answer is a JSON object."
TIMED_SPEECH_FIELDS = {
    "audio": "This is the whole file, in base64.",
    "content_type": "The file has this media type.",
    "duration": "The sound lasts this many seconds.",
    "words": "Each entry has a `word` in the request's spelling, and its `start` and `end` in seconds.",
}

VOICES_ANSWER = (
    'The answer is `{"voices": [...]}`. Each voice has its `id` and `name`, and `"saved": true` if the caller can '
    "delete it. With several models, its `models` lists those that can speak it."
)
UPLOAD = (
    "The recording is encoded on the CPU, and is not kept. Nobody's consent is checked. A voice that is uploaded with "
    "a named API key belongs to that key, and any other is shared by all callers."
)
UPLOAD_FIELDS = {
    "name": (
        "The voice gets this name, of up to 60 letters and digits of any script, with spaces or `.-_` between them. "
        "OpenAI's names, the aliases and the checkpoint's own speakers count as taken."
    ),
    "audio_sample": "This is the recording, of up to 60 s and `serve.max_upload_mb`.",
    "ref_text": (
        "This is the recording's transcript. Without it, a voice of Qwen3-TTS Base is the speaker's embedding alone, "
        "and CSM refuses the upload. Pocket TTS and VoxCPM2 need none."
    ),
    "model": "This model encodes the voice. By default it is the first that clones.",
}
MODELS_ANSWER = (
    "The answer's `data` has an entry for each model, with its `id`, `pipeline`, `weights` and `sample_rate`. `loaded` "
    "says whether the model is in memory, and `real_time` whether it keeps up with playback. The server's page goes by "
    "its `capabilities` and `defaults`."
)
HEALTH_ANSWER = (
    "The status is 200 from the start, and 503 once an engine has failed. The answer has stepgraph's `version`, the "
    "first model's `pipeline`, `needs_key`, and a `status` of `loading`, `ready`, `draining` or `failed`."
)
READY_ANSWER = (
    "The status is 200 once every graph is captured and until a signal to stop, and otherwise 503. The answer has the "
    "same fields as that of `/health`."
)

ERROR = (
    'A request that is refused, or that fails before its first sound, gets `{"error": {...}}` with these fields. After '
    "the first sound, a failure breaks off the connection, so that it never looks like success. With server-sent "
    "events, an `error` event comes first."
)
ERROR_FIELDS = {
    "message": "The message says what was wrong, and what to do.",
    "type": (
        "The type is `authentication_error` for status 401, `permission_error` for 403, `rate_limit_error` for 429, "
        "`server_error` from 500 on, and otherwise `invalid_request_error`."
    ),
    "param": "This field of the request was at fault, if one was.",
    "code": "The code names the cause, for a program to go by.",
}


class ErrorCode(NamedTuple):
    """One cause of an error on an HTTP route."""

    status: int
    code: str
    description: str


ERROR_CODES = [
    ErrorCode(400, "invalid_json", "The body is not a JSON object."),
    ErrorCode(400, "invalid_request", "The request is malformed, as a damaged form is."),
    ErrorCode(400, "invalid_value", "A field has a value that can't be used."),
    ErrorCode(400, "unsupported_parameter", "The server knows the field, and can't honour it in this request."),
    ErrorCode(400, "string_above_max_length", "The text or the instructions exceed `serve.max_characters`."),
    ErrorCode(400, "voice_not_found", "No model has the voice that the request names."),
    ErrorCode(400, "voice_damaged", "The saved voice's file can't be read."),
    ErrorCode(400, "voice_too_long", "The recording and its transcript leave no room in the cache."),
    ErrorCode(400, "cannot_clone", "The request has a recording, and the model takes none."),
    ErrorCode(400, "hung_up", "The connection closed before the body was whole."),
    ErrorCode(401, "invalid_api_key", "The API key is missing or wrong."),
    ErrorCode(403, "host_not_allowed", "The request's host is not in `serve.allowed_hosts`."),
    ErrorCode(403, "origin_not_allowed", "The request comes from a page that is not in `serve.allowed_origins`."),
    ErrorCode(403, "voice_not_owned", "A named API key tried to delete a shared voice."),
    ErrorCode(404, "not_found", "The server has no such route."),
    ErrorCode(404, "model_not_found", "The server has no model of that name."),
    ErrorCode(404, "voice_not_found", "No uploaded voice has the name that was to be deleted."),
    ErrorCode(405, "method_not_allowed", "The route does not take that method."),
    ErrorCode(408, "timeout", "The caller stopped sending or reading for `serve.idle_s`."),
    ErrorCode(409, "voice_exists", "The name for an uploaded voice is taken."),
    ErrorCode(409, "too_many_voices", "The server holds `serve.max_voices` voices already."),
    ErrorCode(413, "body_too_large", "The body exceeds `serve.max_body_kb`, or a recording `serve.max_upload_mb`."),
    ErrorCode(429, "server_busy", "The queue is full, or the request waited in it for `serve.max_wait_s`. Try again."),
    ErrorCode(500, "generation_failed", "The request failed while it ran."),
    ErrorCode(
        500,
        "speech_incomplete",
        "A piece of a streamed text lost words, since it ended in a loop, in a full cache or with text unread. The "
        "other pieces are spoken, and then the response is broken off.",
    ),
    ErrorCode(503, "loading", "The model is still loading."),
    ErrorCode(503, "draining", "The server is shutting down."),
    ErrorCode(503, "failed", "The model's engine has failed, or could not be loaded again."),
]
