# The images of docker-compose.yml. They run the same jars and settings as `mediastorm up`.
FROM python:3.11-slim-bookworm AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home mediastorm \
    && install -d -o mediastorm /data /checkpoints /opt/mediastorm
COPY . /src
# Some of PyFlink's dependencies come as source on some processors.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && pip install --no-cache-dir /src \
    && apt-get purge -y --auto-remove g++ \
    && rm -rf /var/lib/apt/lists/*
USER mediastorm
WORKDIR /home/mediastorm
ARG MEDIASTORM_MAVEN_MIRROR=
ENV MEDIASTORM_HOME=/home/mediastorm MEDIASTORM_CACHE=/opt/mediastorm/cache

FROM base AS hbase
RUN python /src/scripts/prepare_image.py hbase /opt/mediastorm
ENTRYPOINT ["java", "@/src/hbase/jvm.options", "@/opt/mediastorm/hbase.options"]

# The JobManager, the TaskManagers and the command line.
FROM base AS flink
RUN python /src/scripts/prepare_image.py flink /opt/mediastorm
ENV FLINK_CONF_DIR=/opt/mediastorm/flink PATH=/usr/local/lib/python3.11/site-packages/pyflink/bin:$PATH
CMD ["mediastorm", "--help"]
