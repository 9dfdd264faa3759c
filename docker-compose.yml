# Pertinent on PostgreSQL, Redis and Celery. Copy .env.example to .env first; docs/operations.md has the rest.
name: pertinent

x-service: &service
  restart: unless-stopped
  logging:
    driver: local # Rotates its files, as the default driver does not.

x-site: &site
  <<: *service
  build:
    context: .
    target: site
  init: true
  # The file passes on variables whose names the operator chooses, such as PERTINENT_ENDPOINT_NAME_URL.
  env_file:
    - {path: .env, required: false}
  environment: &environment
    PERTINENT_URL: ${PERTINENT_URL:?Set it in .env}
    PERTINENT_SECRET_KEY: ${PERTINENT_SECRET_KEY:?Set it in .env}
    DATABASE_URL: postgres://pertinent@postgres:5432/pertinent
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    REDIS_URL: redis://:${REDIS_PASSWORD:?Set it in .env}@redis:6379/0
    PERTINENT_BACKUP_STORAGE: ${PERTINENT_BACKUP_STORAGE:-/backups}
    # The endpoint `local_vllm`, which exists only if VLLM_MODEL is set.
    PERTINENT_ENDPOINT_LOCAL_VLLM_URL: ${VLLM_MODEL:+http://vllm:8000/v1}
    PERTINENT_ENDPOINT_LOCAL_VLLM_INTERNAL: "true"
    PERTINENT_ENDPOINT_LOCAL_VLLM_CONCURRENCY: ${VLLM_CONCURRENCY:-32}
  volumes:
    - data:/data
    - ${BACKUP_DIRECTORY:-backups}:/backups
  # The web service migrates the database before it answers, so the others start after that.
  depends_on:
    web: {condition: service_healthy}
    redis: {condition: service_healthy}

x-health: &health
  interval: 30s
  timeout: 20s
  retries: 3
  start_period: 2m

x-inference: &inference
  <<: *site
  build:
    context: .
    target: models
  # CUDA does not survive a fork, so the pool is solo.
  command: celery -A pertinent.celery worker -Q inference --pool=solo
  # Endpoints' keys and HF_TOKEN go in the second file, which no other service reads.
  env_file:
    - {path: .env, required: false}
    - {path: .env.inference, required: false}
  volumes:
    - data:/data
    - models:/models
  healthcheck:
    <<: *health
    test: [CMD, pertinent, alive, inference]

services:
  web:
    <<: *site
    command: pertinent serve --host 0.0.0.0 --port 8000
    ports:
      - 127.0.0.1:${PERTINENT_PORT:-8000}:8000
    # Not Redis: physicians can work without it.
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *health
      interval: 10s
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/ready/')"]

  worker:
    <<: *site
    command: celery -A pertinent.celery worker -Q default --pool=threads --concurrency=4
    healthcheck:
      <<: *health
      test: [CMD, pertinent, alive, default]

  scheduler:
    <<: *site
    command: celery -A pertinent.celery beat
    healthcheck:
      <<: *health
      test: [CMD, pertinent, alive, scheduler]

  # One or the other: a CPU and a GPU choose different precisions, which one model run must not mix.
  inference:
    <<: *inference
    profiles: ["", cpu, vllm] # The empty name stands for no profile chosen.

  inference-gpu:
    <<: *inference
    profiles: [gpu]
    environment:
      <<: *environment
      PERTINENT_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  vllm:
    <<: *service
    image: vllm/vllm-openai:v0.36.0
    profiles: [vllm]
    command: ${VLLM_MODEL:-} --tensor-parallel-size ${VLLM_GPU_COUNT:-1} --generation-config vllm ${VLLM_ARGUMENTS:-}
    # HF_TOKEN goes in a file of its own, so that the server gets no endpoint's key.
    env_file:
      - {path: .env.vllm, required: false}
    environment:
      VLLM_NO_USAGE_STATS: "1"
    shm_size: 16gb # The GPUs' processes exchange tensors through it.
    volumes:
      - vllm:/root/.cache
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
    healthcheck:
      <<: *health
      start_period: 1h # The first start downloads the model.
      test: [CMD, python3, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')"]

  postgres:
    <<: *service
    image: postgres:17
    # By default its log quotes each failed statement and row, and with them case text.
    # Without the flush, autovacuum's writes reach the disk in bursts, which delay physicians' commits.
    command: [postgres, -c, log_error_verbosity=terse, -c, log_min_error_statement=panic, -c, backend_flush_after=256kB]
    shm_size: 256mb
    environment:
      POSTGRES_USER: pertinent
      POSTGRES_DB: pertinent
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *health
      interval: 5s
      # Over TCP, on which the image does not listen while it sets up a new database.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, pertinent]

  redis:
    <<: *service
    image: redis:7.2
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?Set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set it in .env}
    volumes:
      - redis:/data
    healthcheck:
      <<: *health
      interval: 5s
      test: [CMD, redis-cli, -e, ping]

volumes:
  backups:
  data:
  models:
  postgres:
  redis:
  vllm:
