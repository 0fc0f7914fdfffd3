# Servers for trying claimbus with Docker: docker compose up --wait
# They listen on loopback only, and the passwords are for local use.
# CI does not run this file; the tests start their own servers.
#
#   amqp://claimbus:claimbus@127.0.0.1:5672
#   s3://claimbus?endpoint=http://127.0.0.1:9000&region=us-east-1
#     with AWS_ACCESS_KEY_ID=minioadmin AWS_SECRET_ACCESS_KEY=minioadmin
#   postgres://claimbus:claimbus@127.0.0.1:5432/claimbus
name: claimbus

services:
  rabbitmq:
    image: rabbitmq:4.2-management
    hostname: rabbitmq # the broker finds its data by this name
    environment:
      RABBITMQ_DEFAULT_USER: claimbus
      RABBITMQ_DEFAULT_PASS: claimbus
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672 # management pages
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 2s
      retries: 60

  minio:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    # A folder in the data directory is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/claimbus && exec minio server /data"]
    environment:
      MINIO_ROOT_USER: minioadmin
      MINIO_ROOT_PASSWORD: minioadmin
    ports:
      - 127.0.0.1:9000:9000
    volumes:
      - minio:/data
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
      retries: 60

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: claimbus
      POSTGRES_PASSWORD: claimbus
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, claimbus]
      interval: 2s
      retries: 60

volumes:
  rabbitmq:
  minio:
  postgres:
