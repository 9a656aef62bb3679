# This file gives the order of the public names on each page. A section with no list is a module, and has all its names.
# Users are handed the classes in `made_by_stepgraph`, so their constructors are not shown.

python.md:
  title: Python
  module: stepgraph
  made_by_stepgraph: [AsyncStream, Chunk, Completed, Draw, Entries, Generation, LatentDraw, Stream, TorchNetwork]
  sections:
    Pipelines: [Pipeline, Talker, Dialogue, Music, Song, LM]
    Requests: [SpeechRequest, DialogueRequest, MusicRequest, SongRequest, TextRequest, Voice]
    Results: [Generation, Stream, AsyncStream, Chunk, Completed]
    Errors: [StepgraphError, InputError, GenerationError, CheckpointError, CaptureError]
    Models: [Qwen3TTS, CSM, SmallVoice, Orpheus, PocketTTS, VoxCPM2, Dia2, MagentaRT2, YuE2, CausalLM]
    Codecs: [Qwen3TTSCodec, Mimi, LatentMimi, SNAC, AudioVAE, SpectroStream, YuE2VAE]
    Capture policies: [WholeStep, PerStage, PerLayer, Eager]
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
  made_by_stepgraph:
    [Batch, Chunks, Codec, CudaStream, KVCache, LoadedModel, Placement, RowState, Setup, SlotResources, StreamedLayer,
     WeightReader]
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
      [Kernels, Batch, RowState, KVCache, SlotResources, Step, Stage, Segment, tensors_of, bytes_of, upload, Placement,
       StreamedLayer, CudaStream]
    Plans and sequences:
      [PlanItem, UNKNOWN_FRAMES, Limit, UNBOUNDED, Sampling, Guidance, Hooks, Update, LoadedModel, FramedWord, Phase,
       OwnCache, Rendering]
    Output that is no sound: [Output, Chunks, Launch]

model-tools.md:
  title: stepgraph.model_tools
  module: stepgraph.model_tools
  made_by_stepgraph: [FileTable]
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
