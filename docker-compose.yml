# `docker compose up` needs no edit. To use a real model or API keys, copy .env.example to .env.
name: tokentee

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-role: &role
  <<: *confined
  build: .
  # A process exits once its answers have ended, which task_timeout bounds at a day.
  stop_grace_period: 25h
  deploy:
    replicas: 2
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - >-
        from http.client import HTTPConnection; c = HTTPConnection("127.0.0.1:8000");
        c.request("GET", "/readyz"); raise SystemExit(c.getresponse().status != 200)
    interval: 5s
    timeout: 5s
    start_period: 30s

services:
  nginx:
    <<: *confined
    image: nginxinc/nginx-unprivileged:1.28-alpine
    command: [nginx, -c, /etc/nginx/nginx.conf, -g, daemon off;]
    ports:
      # Set TOKENTEE_API_KEYS before you let anything else reach this port.
      - 127.0.0.1:${TOKENTEE_PORT:-8000}:8080
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/nginx.conf:ro
    tmpfs: [/tmp]
    depends_on:
      gateway:
        condition: service_healthy
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/healthz"]
      interval: 5s
      timeout: 5s

  gateway:
    <<: *role
    command: [gateway, --host, 0.0.0.0, --port, "8000"]
    # The other settings come through the volume.
    environment:
      # This lets it listen on the containers' network without keys, which is safe while nginx's port is on loopback.
      TOKENTEE_IN_CONTAINER: "true"
      TOKENTEE_REDIS_URL: &redis-url ${TOKENTEE_REDIS_URL:-redis://redis:6379}
      TOKENTEE_API_KEYS:
    volumes:
      - settings:/settings:ro
    depends_on:
      redis:
        condition: service_healthy
      settings:
        condition: service_completed_successfully
        restart: true

  # It copies the gateways' settings out of .env and exits, so that no provider key reaches a gateway.
  settings:
    <<: *confined
    restart: "no"
    build: .
    entrypoint: [python, -m, tokentee_cli.gateway_settings, /settings/env]
    env_file: &dotenv
      - path: .env
        required: false
    network_mode: none
    volumes:
      - settings:/settings

  worker:
    <<: *role
    command: [worker, --host, 0.0.0.0, --port, "8000"]
    env_file: *dotenv
    environment:
      TOKENTEE_REDIS_URL: *redis-url
      TOKENTEE_UPSTREAM_URL: ${TOKENTEE_UPSTREAM_URL:-http://demo:8001/v1}
      TOKENTEE_UPSTREAM_KIND:
      TOKENTEE_UPSTREAM_KEY:
    extra_hosts: ["host.docker.internal:host-gateway"]
    depends_on:
      redis:
        condition: service_healthy
      demo:
        condition: service_started

  redis:
    image: valkey/valkey:9.1-alpine
    # A request stays in the append-only file until that is rewritten, which by default would wait for 64 MB.
    command: [valkey-server, --port, "6379", --appendonly, "yes", --auto-aof-rewrite-min-size, 1mb, --save, "",
      --maxmemory-policy, noeviction]
    restart: unless-stopped
    stop_grace_period: 30s
    volumes:
      - redis:/data
    healthcheck:
      # While it loads its data, it answers with an error.
      test: [CMD-SHELL, valkey-cli -p 6379 ping | grep -q PONG]
      interval: 2s
      timeout: 5s
      start_period: 60s

  demo:
    <<: *confined
    build: .
    command: [demo-upstream, --host, 0.0.0.0, --port, "8001"]

volumes:
  redis:
  settings:
