# The demo project and a server: cargo xtask plugins && docker compose --file deploy/compose.yaml up
name: sandpost

services:
  nats:
    image: nats:2
    command: ["--jetstream", "--store_dir", "/data"]
    # This server asks for no login, so it is published on loopback only.
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["nats:/data"]
    restart: unless-stopped

  sandpost:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    depends_on: [nats]
    environment:
      NATS_URL: nats://nats:4222
      PARTNER_KEY: ${PARTNER_KEY:-}
    ports: ["127.0.0.1:9090:9090"]
    # The folder, not its files: a mounted file stays the old one when an editor replaces it.
    volumes: ["..:/project:ro", "cache:/cache"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 1g
    # Longer than `--grace`.
    stop_grace_period: 20s
    restart: unless-stopped

volumes:
  nats:
  cache:
