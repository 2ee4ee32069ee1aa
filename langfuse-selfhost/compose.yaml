# Langfuse for one machine. Only the web server and the media store are reachable, on loopback.
name: langfuse-selfhost

x-service: &service
  restart: unless-stopped

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 30

x-langfuse: &langfuse
  <<: *service
  depends_on:
    postgres: { condition: service_healthy }
    clickhouse: { condition: service_healthy }
    redis: { condition: service_healthy }
    minio: { condition: service_healthy }

x-settings: &settings
  TELEMETRY_ENABLED: "false"
  HOSTNAME: 0.0.0.0 # Inside the container, so that its health check can reach it.
  NEXTAUTH_URL: http://localhost:3000
  SALT: ${SALT:?copy .env.example to .env}
  ENCRYPTION_KEY: ${ENCRYPTION_KEY:?}
  DATABASE_URL: postgresql://langfuse:${POSTGRES_PASSWORD:?}@postgres:5432/langfuse
  CLICKHOUSE_URL: http://clickhouse:8123
  CLICKHOUSE_MIGRATION_URL: clickhouse://clickhouse:9000
  CLICKHOUSE_USER: langfuse
  CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?}
  CLICKHOUSE_CLUSTER_ENABLED: "false"
  REDIS_HOST: redis
  REDIS_PORT: "6379"
  REDIS_AUTH: ${REDIS_PASSWORD:?}
  LANGFUSE_S3_EVENT_UPLOAD_BUCKET: langfuse
  LANGFUSE_S3_EVENT_UPLOAD_PREFIX: events/
  LANGFUSE_S3_EVENT_UPLOAD_REGION: auto
  LANGFUSE_S3_EVENT_UPLOAD_ENDPOINT: http://minio:9000
  LANGFUSE_S3_EVENT_UPLOAD_ACCESS_KEY_ID: langfuse
  LANGFUSE_S3_EVENT_UPLOAD_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?}
  LANGFUSE_S3_EVENT_UPLOAD_FORCE_PATH_STYLE: "true"
  LANGFUSE_S3_MEDIA_UPLOAD_BUCKET: langfuse
  LANGFUSE_S3_MEDIA_UPLOAD_PREFIX: media/
  LANGFUSE_S3_MEDIA_UPLOAD_REGION: auto
  LANGFUSE_S3_MEDIA_UPLOAD_ENDPOINT: http://minio:9000
  LANGFUSE_S3_MEDIA_UPLOAD_ACCESS_KEY_ID: langfuse
  LANGFUSE_S3_MEDIA_UPLOAD_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?}
  LANGFUSE_S3_MEDIA_UPLOAD_FORCE_PATH_STYLE: "true"

services:
  langfuse-web:
    <<: *langfuse
    image: langfuse/langfuse:4.16.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      <<: *settings
      NEXTAUTH_SECRET: ${NEXTAUTH_SECRET:?}
      # Browsers and SDKs follow these links, from outside the containers' network.
      LANGFUSE_S3_MEDIA_UPLOAD_ENDPOINT: http://localhost:9090
      LANGFUSE_INIT_ORG_ID: local
      LANGFUSE_INIT_ORG_NAME: Local
      LANGFUSE_INIT_PROJECT_ID: intent-evaluation
      LANGFUSE_INIT_PROJECT_NAME: Intent Evaluation
      LANGFUSE_INIT_PROJECT_PUBLIC_KEY: ${LANGFUSE_INIT_PROJECT_PUBLIC_KEY:?}
      LANGFUSE_INIT_PROJECT_SECRET_KEY: ${LANGFUSE_INIT_PROJECT_SECRET_KEY:?}
      LANGFUSE_INIT_USER_EMAIL: ${LANGFUSE_INIT_USER_EMAIL:?}
      LANGFUSE_INIT_USER_PASSWORD: ${LANGFUSE_INIT_USER_PASSWORD:?}
    healthcheck:
      <<: *health
      test: wget -q -O /dev/null http://127.0.0.1:3000/api/public/health
      start_period: 3m # The first start migrates both databases.

  langfuse-worker:
    <<: *langfuse
    image: langfuse/langfuse-worker:4.16.0
    environment: *settings
    healthcheck:
      <<: *health
      test: wget -q -O /dev/null http://127.0.0.1:3030/api/health
      start_period: 3m

  postgres:
    <<: *service
    image: postgres:17.6
    environment:
      POSTGRES_USER: langfuse
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      TZ: UTC
      PGTZ: UTC
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      test: pg_isready -h 127.0.0.1 -U langfuse

  clickhouse:
    <<: *service
    image: clickhouse/clickhouse-server:25.12
    environment:
      CLICKHOUSE_USER: langfuse
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?}
    volumes: ["clickhouse:/var/lib/clickhouse"]
    healthcheck:
      <<: *health
      test: wget -q -O /dev/null http://127.0.0.1:8123/ping

  redis:
    <<: *service
    image: redis:7.4.5
    # It holds the queue of what has been accepted and not yet stored, so nothing may be evicted.
    command: ["redis-server", "--requirepass", "${REDIS_PASSWORD:?}", "--maxmemory-policy", "noeviction", "--appendonly", "yes"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    volumes: ["redis:/data"]
    healthcheck:
      <<: *health
      test: redis-cli ping | grep -q PONG

  minio:
    <<: *service
    image: ${MINIO_IMAGE:?}
    # A folder at the top of its data is a bucket.
    entrypoint: ["sh", "-c", "mkdir -p /data/langfuse && exec minio server /data"]
    environment:
      MINIO_ROOT_USER: langfuse
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?}
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9090:9000"]
    volumes: ["minio:/data"]
    healthcheck:
      <<: *health
      test: ["CMD", "mc", "ready", "local"]

volumes:
  postgres:
  clickhouse:
  redis:
  minio:
