# From the repository's root:
#   docker build -f k8s/Dockerfile -t distgraph-cpu .
#   docker build -f k8s/Dockerfile -t distgraph-cuda --build-arg TORCH=cu130 .
FROM python:3.11-slim-bookworm

# The hook that drains a spot pod uses pgrep.
RUN apt-get update \
    && apt-get install -y --no-install-recommends procps \
    && rm -rf /var/lib/apt/lists/*

# torch's wheels bring their own CUDA libraries, and the node supplies the driver.
ARG TORCH=cpu
WORKDIR /usr/src/distgraph
COPY requirements.txt .
RUN pip install --no-cache-dir --no-deps -c requirements.txt \
        --index-url "https://download.pytorch.org/whl/$TORCH" torch
COPY . .
# As constraints, because the file also pins what only the tests need.
RUN pip install --no-cache-dir -c requirements.txt '.[s3]'

RUN useradd --create-home --uid 1000 distgraph \
    && install -d -o distgraph /scratch
USER 1000:1000
WORKDIR /home/distgraph
# Ray asks cloud metadata addresses unless HOME holds this file.
RUN echo '{}' >ray_bootstrap_config.yaml
# `ray start` posts one report even when usage stats are off, unless it has no URL for it.
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    DISTGRAPH_CACHE=/scratch \
    NUMBA_CACHE_DIR=/scratch/numba \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["distgraph", "--help"]
