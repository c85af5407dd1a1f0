# Two nodes on one PostgreSQL. Untested: no container engine was at hand when this was written.
#
#   POSTGRES_PASSWORD=… OPENAI_API_KEY=… CUSTOMER_TOKEN=… OPERATOR_TOKEN=… docker compose up
#
# The password goes into a URL, so make it of letters and digits.
x-node: &node
  build: ../..
  environment:
    STORE_URL: postgres://onceward:${POSTGRES_PASSWORD:?}@postgres/onceward
    OPENAI_API_KEY: ${OPENAI_API_KEY:?}
    CUSTOMER_TOKEN: ${CUSTOMER_TOKEN:?}
    OPERATOR_TOKEN: ${OPERATOR_TOKEN:?}
  volumes:
    - ./onceward.toml:/app/onceward.toml:ro
  depends_on:
    postgres:
      condition: service_healthy
  # Longer than any effect's timeout, so that a stop lets attempts finish.
  stop_grace_period: 60s
  restart: unless-stopped

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: onceward
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - store:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, onceward]
      interval: 2s
      retries: 30
    restart: unless-stopped
  node-1:
    <<: *node
    ports: ["127.0.0.1:8001:8000"]
  node-2:
    <<: *node
    ports: ["127.0.0.1:8002:8000"]

volumes:
  store:
