# These are the pages of Python names, in their order. A section with no list is a module, and has all of its names.
pages:
  python.md:
    title: Python
    module: stepgraph
    sections:
      Pipelines: [Pipeline, Talker, Dialogue, Music, Song, LM]
      Requests: [SpeechRequest, DialogueRequest, MusicRequest, SongRequest, TextRequest, Voice]
      Results: [Generation, Stream, AsyncStream, Chunk, Completed]
      Errors: [StepgraphError, InputError, GenerationError, CheckpointError, CaptureError]
      Models: [Qwen3TTS, CSM, SmallVoice, Orpheus, PocketTTS, VoxCPM2, Dia2, MagentaRT2, YuE2, CausalLM]
      Codecs: [Qwen3TTSCodec, Mimi, LatentMimi, SNAC, AudioVAE, SpectroStream, YuE2VAE]
      Graph policies: [WholeStep, PerStage, PerLayer, Eager]
      Caches: [StaticCache, FlashCache, WindowedCache]
      Kernels: [AutoKernels, TritonKernels, NumbaKernels, TorchKernels]
      Samplers: [TopK, TopP, Greedy]
      The graph kit: [GraphRunner, AttentionCache, TokenSampler]
      Parts of your own: [TorchCodec, EvictingCache, Entries, Draw, SoundRequest, Mark, between]
      Base classes for a model:
        [SpeechLM, TorchSpeechLM, TorchLM, SpeechModel, AudioModel, Pretrained, Checkpoint, CodecSpec, SamplingValues]
      A model's network:
        [Network, Head, TorchHead, TorchNetwork, DecoderConfig, SummedEmbedding, LatentHead, LatentDraw]
      A model's prompts and plans: [Prompt, Parallel, Flattened, Delayed, Plan, Sequence]
      stepgraph.testing:
      stepgraph.integrations.pipecat:
      stepgraph.integrations.livekit:
      stepgraph.ray_serve:

  modeling.md:
    title: stepgraph.modeling
    module: stepgraph.modeling
    sections:
      Models and requests: [Model, Weights, Quantization, Request, SpokenRequest, Setup, Cache, Codec]
      Configs and tokenizers: [RawConfig, GENERATION_CONFIG, JsonTokenizer, JSON_TOKENIZER_FILES, DummyTokenizer]
      Reading weights: [WeightReader, Shapes, biased_shapes, FileWeights, RandomWeights, random_weights, TABLE, HEAD]
      Ids for stored sound: [id_of_values, id_of_files, id_of_folder, id_of_own_module]
      Prompts: [Prompter, NOTHING, CachedPrefix, Reference, delay_frames]
      Cutting text:
        [Narrator, plan_speech, PieceWriter, Piece, Take, Cutter, SentenceCutter, Passage, Cuts, Cut, Pause]
      Layers:
        [Decoder, Layer, CrossAttention, LayerNames, Attention, Linear, Norm, attention_sizes, rope_frequencies,
         split_rope_pairs]
      Tensor code:
        [Kernels, Batch, RowState, KVCache, SlotResources, Step, Stage, Segment, tensors_of, bytes_of, upload,
         Placement, StreamedLayer, CudaStream]
      Plans and sequences:
        [PlanItem, UNKNOWN_FRAMES, Limit, UNBOUNDED, Sampling, Guidance, Hooks, Update, LoadedModel, FramedWord, Phase,
         OwnCache, Rendering]
      Output that is not sound: [Output, Chunks, Launch]

  model-tools.md:
    title: stepgraph.model_tools
    module: stepgraph.model_tools
    sections:
      Checking settings:
        [validated, validate, Text, Count, Positive, Temperature, Nucleus, Penalty, Vocabulary, RecordingField,
         WhisperField, DEFAULT_WHISPER, longest, Give, UNCHECKED, FromFile]
      Messages: [brief, first_line, unknown_choice, unused_key, unreadable]
      Users' files:
        [user_path, stamp_of, read_text_file, read_exact_text, Recording, read_recording, LONGEST_RECORDING_SECONDS,
         WordTimings, TimedWord, read_word_timings, read_schedule, read_midi_changes]
      Checkpoints:
        [CheckpointUnavailableError, CONFIG, WEIGHTS, is_file_name, FoundShapes, refuse_adapter, FileTable]
      Tokenizers: [Qwen2Tokenizer, QWEN2_FILES, RankTokenizer, ChatTokenizer, TOKENIZER_FILES]
      Sound:
        [resample, Whisper, find_whisper, clip_of, free_unused_memory, read_taps, convolve_clip, import_torchaudio]
      Cutting text:
        [base_language, has_speech, has_words, breaks_in, Break, break_tags_in, last_word_end, open_break_start]

# Users are handed these classes and do not make them, so their constructors are not shown.
made_by_stepgraph:
  [AsyncStream, Batch, Chunk, Chunks, Codec, Completed, CudaStream, Draw, Entries, FileTable, Generation, Kernels,
   KVCache, LatentDraw, LoadedModel, Placement, RowState, Setup, SlotResources, Stream, StreamedLayer, TorchNetwork,
   WeightReader]

# Only the package itself uses these members, so they are not shown. Each other member of a public class needs a
# docstring. An entry holds for the subclasses too.
internal:
  AsyncStream: [begin, next_event, gather]
  Batch: [packing, position]
  CachedPrefix: [digest]
  Chunk: [word_spans]
  Codec:
    [option, source, read_decoder, read_encoder, lookahead, scratch_values, state_values, config, most_frames, reader,
     pass_rows, content_id]
  CodecOption: [open, locate, published]
  CodecSpec: [check_latent_width]
  Completed: [timing]
  CSM: [last_speaker]
  CudaStream: [aside, renew_pool]
  Decoder: [cache_shape]
  Delayed: [passes]
  DialogueRequest: [branches]
  DummyTokenizer: [PIECES]
  Eager: [name, cut]
  FileWeights: [stored_tensors, fingerprint, content_id]
  Generation: [join]
  Head: [output_at]
  Kernels: [name, widens_weights, persistent_use, compiling, bind, extend, convolve_unit, swap_history, locate, advance]
  KVCache: [tensors, clear, write]
  Layer: [run, run_wide]
  MagentaRT2: [default_checkpoint, style_controls, check_remote, for_keyboard]
  Model: [adapter, check_members, check_network]
  Network: [check, check_latents]
  NumbaKernels: [select]
  Output: [long_rows]
  Parallel: [delay, known, passes]
  PerLayer: [name, cut]
  PerStage: [name, cut]
  Phase: [draws_tokens, bytes_read, operations]
  Pipeline: [name, model_type, low_memory, request_from, rate_of, prepare, plan_memory, encode_voice, streams]
  Placement: [log_notices]
  PocketTTS: [default_checkpoint]
  Prompt: [fed_steps]
  RandomWeights: [fingerprint, content_id]
  Reference: [transcript]
  Request: [marks, outside_fields, remote_fields, command_keys, read_files, chosen_fields]
  RowState: [start, limit, stop, pause, locate, advance]
  Sampler: [head_keys, first_values, head_values]
  Sequence: [retry, counts, chunks, fault, error, done]
  Setup: [own_sampling, opened_codec, codec_rows, prefill_tokens]
  SlotResources: [has_branches]
  SmallVoice: [prompt_set]
  SongRequest: [score_sampling]
  StepgraphTTSService: [Settings]
  Stream: [is_closed, poll, poll_event, with_ready_chunks, generation]
  StreamedLayer: [run]
  TokenSpeech: [check_ids, range_heads]
  TorchKernels: [select]
  TritonKernels: [select]
  Validated: [key_prefix, key_of]
  WeightReader: [placement, allocate, may_compact, is_compact, place]
  WholeStep: [name, cut]
