# docker compose -f infra/compose.yaml up --build --wait
name: lakefront

x-lakefront: &lakefront
  build:
    context: ..
    # The installed package has no source to build. There, set this to infra/package.Dockerfile.
    dockerfile: ${LAKEFRONT_DOCKERFILE:-infra/Dockerfile}
  # Reaps the SQL child processes of a node.
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-journal: &journal
  LAKEFRONT_JOURNAL: redis://redis:6379
  # Set this to the id that init prints, and a lost Redis volume is refused instead of initialised again.
  LAKEFRONT_INSTALLATION: ${LAKEFRONT_INSTALLATION:-}
  AWS_ENDPOINT_URL: http://objects:8333
  AWS_EC2_METADATA_DISABLED: "true"
  <<: &object-keys
    AWS_ACCESS_KEY_ID: lakefront
    AWS_SECRET_ACCESS_KEY: ${OBJECTS_SECRET_KEY:-lakefront}

x-listening: &listening
  LAKEFRONT_HOST: 0.0.0.0
  LAKEFRONT_PORT: "8080"

x-realm: &realm
  LAKEFRONT_URL: http://router:8080
  LAKEFRONT_KEY_FILE: /keys/bank.key

x-server: &server
  <<: *lakefront
  restart: unless-stopped
  stop_grace_period: 30s
  expose: ["8080"]
  healthcheck:
    # /health answers 200 while the process lives. Its body says whether it can serve.
    test:
      - CMD
      - node
      - -e
      - fetch('http://127.0.0.1:8080/health').then((reply) => reply.json()).then(({ ready }) => process.exit(+!ready))
    interval: 5s
    timeout: 5s
    start_period: 30s

x-node: &node
  <<: *server
  environment:
    <<: [*journal, *listening]
    LAKEFRONT_AUTH_SECRET_FILE: /secrets/auth
  volumes: ["secrets:/secrets:ro"]
  depends_on:
    upgrade: { condition: service_completed_successfully }

services:
  redis:
    image: redis:8
    command:
      [
        redis-server,
        /etc/redis/redis.conf,
        --bind,
        0.0.0.0,
        --port,
        "6379",
        --dir,
        /data,
        --protected-mode,
        "no",
      ]
    restart: unless-stopped
    expose: ["6379"]
    volumes: ["journal:/data", "./redis.conf:/etc/redis/redis.conf:ro"]
    healthcheck:
      # Without -e, redis-cli succeeds even while Redis answers that it is still loading.
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 2s
      timeout: 5s
      start_period: 5m

  objects:
    image: chrislusf/seaweedfs:4.18
    # Only its S3 port asks for a key, so the others listen on loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.peers=none
      - -master.volumeSizeLimitMB=1024
      - -master.port=9333
      - -master.port.grpc=19333
      - -volume.max=0
      - -volume.port=8380
      - -volume.port.grpc=18380
      - -volume.preStopSeconds=0
      - -filer.port=8888
      - -filer.port.grpc=18888
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.grpc=18333
      - -s3.port.iceberg=0
    environment: *object-keys
    restart: unless-stopped
    stop_grace_period: 30s
    expose: ["8333", "18333", "9333", "19333", "8380", "18380", "8888", "18888"]
    volumes: ["objects:/data"]
    healthcheck:
      # From its first volume until 15 s after its start, it holds every write. Asking twice for room waits that out.
      test:
        - CMD
        - curl
        - --fail-early
        - --fail
        - --silent
        - http://127.0.0.1:8333/healthz
        - http://127.0.0.1:9333/dir/assign?collection=lakefront
        - http://127.0.0.1:9333/dir/assign?collection=lakefront
      interval: 2s
      timeout: 5s
      start_period: 5m

  init:
    <<: *lakefront
    command: [init, --objects, "s3://lakefront", --create-secret-file, /secrets/auth]
    environment: *journal
    volumes: ["secrets:/secrets"]
    depends_on:
      redis: { condition: service_healthy }
      objects: { condition: service_healthy }

  # It changes nothing unless an earlier release wrote the journal.
  upgrade:
    <<: *lakefront
    command: [upgrade, --objects, "s3://lakefront"]
    environment: *journal
    depends_on:
      init: { condition: service_completed_successfully }

  node1:
    <<: *node
    command: [node, --id, node1]

  node2:
    <<: *node
    command: [node, --id, node2]

  node3:
    <<: *node
    command: [node, --id, node3]

  router:
    <<: *server
    command: [router]
    environment:
      <<: *listening
      LAKEFRONT_NODE: http://node1:8080,http://node2:8080,http://node3:8080
    ports: ["127.0.0.1:${LAKEFRONT_PORT:-8080}:8080"]
    depends_on: &healthy-nodes
      node1: { condition: service_healthy }
      node2: { condition: service_healthy }
      node3: { condition: service_healthy }

  # It holds the realm's key, so it is also the place to run commands such as `send`.
  realm:
    <<: *lakefront
    command: [realm, init, --realm, bank, --create-key-file, /keys/bank.key, --clock-error-ms-max, "1000"]
    environment:
      <<: [*journal, *realm]
    volumes: ["keys:/keys"]
    depends_on:
      upgrade: { condition: service_completed_successfully }

  worker:
    <<: *lakefront
    entrypoint: [node, /app/examples/bank/worker.mjs]
    restart: unless-stopped
    environment: *realm
    volumes: ["keys:/keys:ro"]
    depends_on:
      realm: { condition: service_completed_successfully }
      router: { condition: service_healthy }

  prometheus:
    profiles: [prometheus]
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
    restart: unless-stopped
    expose: ["9090"]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - metrics:/prometheus
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ./prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  toxiproxy:
    profiles: [toxiproxy]
    image: ghcr.io/shopify/toxiproxy:2.11.0
    command: [-host, 0.0.0.0, -port, "8474", -config, /etc/toxiproxy.json]
    expose: ["8474", "8081", "8082", "8083"]
    ports: ["127.0.0.1:${TOXIPROXY_PORT:-8474}:8474"]
    volumes: ["./toxiproxy.json:/etc/toxiproxy.json:ro"]
    depends_on: *healthy-nodes

  # A second router, which reaches the same nodes through Toxiproxy.
  faulty-router:
    <<: *server
    profiles: [toxiproxy]
    command: [router]
    environment:
      <<: *listening
      LAKEFRONT_NODE: http://toxiproxy:8081,http://toxiproxy:8082,http://toxiproxy:8083
    ports: ["127.0.0.1:${FAULTY_ROUTER_PORT:-8090}:8080"]
    depends_on:
      toxiproxy: { condition: service_started }

volumes:
  journal:
  objects:
  secrets:
  keys:
  metrics:
