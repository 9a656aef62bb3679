# The server on one GPU, with Home Assistant's bridge if you ask for it. This file has not been run.
#
#   STEPGRAPH_API_KEY=choose-one docker compose -f examples/deploy/compose.yaml up
#   STEPGRAPH_API_KEY=choose-one docker compose -f examples/deploy/compose.yaml --profile home-assistant up
services:
  stepgraph:
    build: ../..
    command:
      - "serve.models={fast:qwen3_tts_0.6b,clone:qwen3_tts_0.6b_base}"
      - serve.memory_gb=12
    environment:
      STEPGRAPH_API_KEY: ${STEPGRAPH_API_KEY:?Set STEPGRAPH_API_KEY to a key of your own.}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - data:/data # weights, compiled kernels and voices
    stop_grace_period: 30s # longer than serve.drain_s
    restart: unless-stopped
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  wyoming:
    profiles: [home-assistant]
    image: python:3.13-slim
    command:
      - sh
      - -c
      - pip install wyoming-openai==0.8.0 && exec python -m wyoming_openai --uri tcp://0.0.0.0:10300
    environment:
      TTS_OPENAI_URL: http://stepgraph:8000/v1
      TTS_OPENAI_KEY: ${STEPGRAPH_API_KEY}
      TTS_STREAMING_MODELS: tts-1
      TTS_VOICES: ryan vivian
      STT_OPENAI_URL: http://stepgraph:8000/v1 # it is not used, and would otherwise be OpenAI's own
    ports:
      - 127.0.0.1:10300:10300 # Wyoming has no key, so open it only to a network that you trust
    depends_on:
      stepgraph:
        condition: service_healthy
    restart: unless-stopped

volumes:
  data:
