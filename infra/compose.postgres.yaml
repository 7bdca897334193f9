# docker compose -f infra/compose.postgres.yaml up --build --wait
# A cluster whose journal and objects lie in PostgreSQL, with a synchronous standby. docs/postgres.md explains it.
name: lakefront-postgres

x-postgres: &postgres
  image: postgres:17
  user: postgres
  entrypoint: [sh, /etc/lakefront/server.sh]
  command: [-h, 0.0.0.0, -p, "5432"]
  restart: unless-stopped
  stop_signal: SIGINT
  expose: ["5432"]
  healthcheck:
    test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, postgres]
    interval: 2s
    timeout: 5s
    start_period: 5m

# Both passwords stand in URLs and in SQL, so use only letters and digits.
x-postgres-environment: &postgres-environment
  PGDATA: /var/lib/postgresql/data/server
  SETTINGS_FILE: /etc/lakefront/postgresql.conf
  ADMIN_PASSWORD: ${POSTGRES_ADMIN_PASSWORD:-postgres}
  JOURNAL_PASSWORD: ${POSTGRES_JOURNAL_PASSWORD:-lakefront}

x-journal: &journal
  LAKEFRONT_JOURNAL: postgres://lakefront:${POSTGRES_JOURNAL_PASSWORD:-lakefront}@pg1:5432,pg2:5432/lakefront
  LAKEFRONT_REPLICAS: "1"
  # Set this to the id that init prints, and lost volumes are refused instead of initialised again.
  LAKEFRONT_INSTALLATION: ${LAKEFRONT_INSTALLATION:-}

x-node-environment: &node-environment
  <<: *journal
  LAKEFRONT_HOST: 0.0.0.0
  LAKEFRONT_PORT: "8080"
  LAKEFRONT_AUTH_SECRET_FILE: /secrets/auth

services:
  pg1:
    <<: *postgres
    environment:
      <<: *postgres-environment
      PEER: postgres://postgres@pg2:5432/postgres
      MAY_CREATE: "yes"
    volumes:
      - pg1:/var/lib/postgresql/data
      - ./postgres/server.sh:/etc/lakefront/server.sh:ro
      - ./postgres/postgresql.conf:/etc/lakefront/postgresql.conf:ro

  pg2:
    <<: *postgres
    environment:
      <<: *postgres-environment
      PEER: postgres://postgres@pg1:5432/postgres
    volumes:
      - pg2:/var/lib/postgresql/data
      - ./postgres/server.sh:/etc/lakefront/server.sh:ro
      - ./postgres/postgresql.conf:/etc/lakefront/postgresql.conf:ro
    depends_on:
      pg1: { condition: service_healthy }

  init:
    extends: { file: compose.yaml, service: init }
    command: [init, --create-secret-file, /secrets/auth]
    environment: !override
      <<: *journal
    depends_on: !override
      pg2: { condition: service_healthy }

  node1:
    extends: { file: compose.yaml, service: node1 }
    environment: !override
      <<: *node-environment
    depends_on: !override
      init: { condition: service_completed_successfully }

  node2:
    extends: { file: compose.yaml, service: node2 }
    environment: !override
      <<: *node-environment
    depends_on: !override
      init: { condition: service_completed_successfully }

  node3:
    extends: { file: compose.yaml, service: node3 }
    environment: !override
      <<: *node-environment
    depends_on: !override
      init: { condition: service_completed_successfully }

  router:
    extends: { file: compose.yaml, service: router }

volumes:
  pg1:
  pg2:
  secrets:
