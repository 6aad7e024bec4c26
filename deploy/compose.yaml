# Fairlead with PostgreSQL and Valkey. Its secrets come from a file named .env beside this one.
name: fairlead

services:
  fairlead:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      FAIRLEAD_CONFIG: /etc/fairlead/fairlead.toml
      FAIRLEAD_WORKERS: "2"
      FAIRLEAD_DATABASE_URL: postgresql://fairlead@postgres/fairlead
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      FAIRLEAD_VALKEY_URL: redis://valkey:6379/0
      FAIRLEAD_ADMIN_TOKEN: ${FAIRLEAD_ADMIN_TOKEN:?set it in .env}
      # Needed once secrets are masked.
      FAIRLEAD_SECRETS_KEY: ${FAIRLEAD_SECRETS_KEY:-}
      # A proxy on this machine reaches the published port from the gateway of Docker's network.
      FAIRLEAD_TRUSTED_PROXIES: '["172.16.0.0/12", "192.168.0.0/16"]'
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      GEMINI_API_KEY: ${GEMINI_API_KEY:-}
    ports:
      # Plain HTTP, so only for this machine. Put nginx.conf, or another TLS proxy, in front.
      - 127.0.0.1:8787:8787
    volumes:
      - ./fairlead.toml:/etc/fairlead/fairlead.toml:ro
      - data:/var/lib/fairlead
    networks: [default, stores]
    depends_on:
      postgres: { condition: service_healthy }
      valkey: { condition: service_healthy }
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 630s
    restart: unless-stopped

  postgres:
    image: docker.io/library/postgres:17
    environment:
      POSTGRES_USER: fairlead
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [stores]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fairlead]
      interval: 5s
      retries: 12
    restart: unless-stopped

  # It holds only the counts behind the limits, so nothing is saved.
  valkey:
    image: docker.io/valkey/valkey:8
    command: [valkey-server, --save, ""]
    networks: [stores]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 5s
    restart: unless-stopped

networks:
  stores:
    internal: true

volumes:
  data:
  postgres:
