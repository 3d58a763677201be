# Run `planyard init --compose` first: it writes the passwords to .env.
name: planyard

x-planyard: &planyard
  build: .
  init: true
  restart: unless-stopped
  # The SDK's variables and any PLANYARD_ setting can go in .env as well.
  env_file: .env
  environment:
    PLANYARD_HOME: /data
    PLANYARD_DATABASE_URL: postgresql://planyard:${PLANYARD_POSTGRES_PASSWORD:?run planyard init --compose}@postgres/planyard
    PLANYARD_REDIS_URL: redis://:${PLANYARD_REDIS_PASSWORD:?run planyard init --compose}@redis
    PLANYARD_SECRET_KEY: ${PLANYARD_SECRET_KEY:?run planyard init --compose}
    ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
  volumes:
    - home:/data
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: planyard
      POSTGRES_PASSWORD: ${PLANYARD_POSTGRES_PASSWORD:?run planyard init --compose}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, because the image's first, temporary server listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, planyard]
      interval: 2s
      retries: 30

  redis:
    image: redis:8
    restart: unless-stopped
    user: redis
    environment:
      REDISCLI_AUTH: ${PLANYARD_REDIS_PASSWORD:?run planyard init --compose}
    # It holds only wake-ups, so it needs no volume.
    command: [sh, -c, 'exec redis-server --save "" --requirepass "$$REDISCLI_AUTH"']
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      retries: 30

  migrate:
    <<: *planyard
    command: [planyard, migrate]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  api:
    <<: *planyard
    command: [planyard, serve, --host, 0.0.0.0, --port, "8000"]
    ports:
      - ${PLANYARD_HOST:-127.0.0.1}:${PLANYARD_PORT:-8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      start_period: 30s

  # Scale with `docker compose up -d --scale worker=3`.
  worker:
    <<: *planyard
    command: [planyard, worker, --alive-file, /tmp/planyard-alive]
    # Long enough for a slow turn to commit, so that a deploy pays for none twice.
    stop_grace_period: 15m
    healthcheck:
      test: [CMD-SHELL, "find /tmp/planyard-alive -mmin -1 | grep -q ."]
      interval: 10s
      start_period: 30s

volumes:
  postgres:
  home:
