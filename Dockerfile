# Two images: `site`, and `models`, which adds torch and transformers for the inference worker.
FROM python:3.15-slim AS base
ENV PYTHONUNBUFFERED=1 PERTINENT_DATA_DIR=/data HF_HOME=/models
ENV UV_SYSTEM_PYTHON=1 UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
RUN pip install --no-cache-dir uv \
    && useradd --create-home --uid 1000 pertinent \
    && install -d -o pertinent -g pertinent -m 700 /data /models /backups
# Dependencies come before the source, so that a change to the source does not install them again.
COPY pyproject.toml /source/
# uv reads the version pins from the pyproject.toml in its working directory.
RUN uv pip install --directory /source -r pyproject.toml
WORKDIR /data

FROM base AS models
RUN uv pip install --directory /source -r pyproject.toml --extra models
COPY . /source
RUN uv pip install --no-deps /source
USER pertinent
CMD ["celery", "-A", "pertinent.celery", "worker", "-Q", "inference", "--pool=solo"]

FROM base AS site
COPY . /source
RUN uv pip install --no-deps /source
USER pertinent
EXPOSE 8000
CMD ["pertinent", "serve", "--host", "0.0.0.0", "--port", "8000"]
