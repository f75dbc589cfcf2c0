# Each process in a container of its own, with a store of its own. See docs/observability.md.
#
#   docker compose up --build --wait
#   docker compose logs inspector     # prints its address, with the token
#   docker compose exec inspector sagalab purchase --wait
#
# `--faults /faults` is what lets the inspector inject faults. Leave it out in production.
name: sagalab

x-connection: &connection
  SAGALAB_NATS_URL: nats://nats:4222

x-healthcheck: &healthcheck
  interval: 5s
  timeout: 5s
  retries: 3
  start_period: 30s

x-process: &process
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 15s # Longer than the setting stop_grace, in which external calls finish.
  environment:
    <<: *connection
    SAGALAB_DIR: /data
    SAGALAB_LOG_FORMAT: json
    SAGALAB_MONITOR_HOST: 0.0.0.0
    SAGALAB_MONITOR_PORT: "9464"
    # Traces only: Jaeger takes no metrics.
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://jaeger:4318/v1/traces
  depends_on:
    nats: {condition: service_healthy}
  healthcheck:
    <<: *healthcheck
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]

services:
  # It has no credentials, so its port is not published.
  nats:
    image: nats:2.11.8-alpine
    command: [nats-server, --config, /etc/nats/sagalab.conf]
    configs: [{source: nats, target: /etc/nats/sagalab.conf}]
    restart: unless-stopped
    volumes: ["nats:/data"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  reservation:
    <<: *process
    command: [sagalab, serve, reservation, --faults, /faults]
    volumes: ["reservation:/data", "faults:/faults"]

  payment:
    <<: *process
    command: [sagalab, serve, payment, --faults, /faults]
    volumes: ["payment:/data", "faults:/faults"]

  coordinator-1:
    <<: *process
    command: [sagalab, serve, coordinator, --saga, purchase, --node, coordinator-1, --faults, /faults]
    volumes: ["coordinator-1:/data", "faults:/faults"]

  coordinator-2:
    <<: *process
    command: [sagalab, serve, coordinator, --saga, purchase, --node, coordinator-2, --faults, /faults]
    volumes: ["coordinator-2:/data", "faults:/faults"]

  inspector:
    <<: *process
    command: [sagalab, ui, --host, 0.0.0.0, --port, "8080", --faults, /faults]
    environment:
      <<: *connection
      # If it is empty, the inspector makes one up and prints it.
      SAGALAB_INSPECTOR_TOKEN: ${SAGALAB_INSPECTOR_TOKEN:-}
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["faults:/faults"]
    depends_on:
      reservation: {condition: service_healthy}
      payment: {condition: service_healthy}
      coordinator-1: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:16686/"]

configs:
  nats:
    content: |
      listen: "0.0.0.0:4222"
      http: "0.0.0.0:8222"
      jetstream {
        store_dir: "/data"
        # Without this, the server acknowledges a write before it is on disk.
        sync_interval: always
      }

volumes:
  nats:
  reservation:
  payment:
  coordinator-1:
  coordinator-2:
  faults:
