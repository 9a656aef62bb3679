# docs/guides/deploy.md has the commands. PyTorch's wheels bring CUDA's libraries, so the host needs only a driver.
FROM python:3.12-slim

# Triton builds its launchers with a C compiler.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*

COPY . /src
RUN pip install --no-cache-dir '/src[serve,music,snac]' && rm -r /src \
    && useradd --create-home stepgraph && install -d -o stepgraph /data

# Weights, compiled kernels and voices, so that a restart needs no network and no compiling.
ENV HF_HOME=/data/huggingface TRITON_CACHE_DIR=/data/triton XDG_CACHE_HOME=/data/cache PYTHONUNBUFFERED=1
USER stepgraph
WORKDIR /data
VOLUME /data

EXPOSE 8000
HEALTHCHECK --start-period=10m \
    CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/ready', timeout=5)"]
ENTRYPOINT ["stepgraph", "task=serve", "serve.host=0.0.0.0"]
