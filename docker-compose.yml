# Kafka, HBase, Flink and mediastorm's jobs for one collection. See docs/guides/local-stack.md.
name: mediastorm

x-mediastorm: &mediastorm
  build: .
  init: true
  volumes:
    - checkpoints:/checkpoints
  configs:
    - source: settings
      target: /home/mediastorm/mediastorm.toml

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment:
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - ./kafka/server.properties:/mnt/shared/config/server.properties:ro
      - kafka:/var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 60s
      start_period: 120s
      start_interval: 3s

  # HBase listens on loopback, so its Thrift server runs in the same container. If either ends, both start again.
  hbase:
    build:
      context: .
      target: hbase
    restart: unless-stopped
    init: true
    entrypoint:
      - bash
      - -c
      - |
        chattr -R +S /data || echo "/data cannot be made synchronous: a power cut can damage HBase's files" >&2
        java=(java @/src/hbase/jvm.options @/opt/mediastorm/hbase.options)
        "$${java[@]}" -Xms1g -Xmx3g org.apache.hadoop.hbase.master.HMaster start &
        "$${java[@]}" -Xms256m -Xmx1g org.apache.hadoop.hbase.thrift.ThriftServer start -b 0.0.0.0 -p 9090 &
        wait -n
    volumes:
      - hbase:/data
    ports:
      - 127.0.0.1:9090:9090
    healthcheck:
      test: [CMD, python, -c, "import happybase; happybase.Connection('127.0.0.1').table('hbase:namespace').row(b'default')"]
      interval: 60s
      start_period: 240s
      start_interval: 3s

  jobmanager:
    <<: *mediastorm
    restart: unless-stopped
    command: [jobmanager.sh, start-foreground]
    ports:
      - 127.0.0.1:8081:8081
    healthcheck:
      test: [CMD, python, -c, "import requests; assert requests.get('http://127.0.0.1:8081/overview').json()['taskmanagers']"]
      interval: 60s
      start_period: 120s
      start_interval: 3s

  taskmanager:
    <<: *mediastorm
    restart: unless-stopped
    command: [taskmanager.sh, start-foreground]
    depends_on: [jobmanager]

  jobs:
    <<: *mediastorm
    environment:
      COLLECTION: ${COLLECTION:-storm}
      CREATE_OPTIONS: ${CREATE_OPTIONS:---dim 128 --dtype uint8}
    command:
      - sh
      - -ec
      - |
        mediastorm info "$$COLLECTION" >/dev/null 2>&1 || mediastorm create "$$COLLECTION" $$CREATE_OPTIONS
        mediastorm submit index "$$COLLECTION"
        mediastorm submit search "$$COLLECTION"
    depends_on:
      kafka: {condition: service_healthy}
      hbase: {condition: service_healthy}
      jobmanager: {condition: service_healthy}
      taskmanager: {condition: service_started}

configs:
  settings:
    content: |
      kafka = "kafka:19092"
      hbase = "hbase:9090"
      flink = "jobmanager:8081"
      checkpoints = "file:///checkpoints"
      python = "/usr/local/bin/python"

volumes:
  kafka:
  hbase:
  checkpoints:
