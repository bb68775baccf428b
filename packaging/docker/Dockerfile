# From the top of the repository: docker build -f packaging/docker/Dockerfile -t ringkeeper .
ARG BASE=debian:bookworm-slim
# `given` takes the program from ./ringkeeper, in place of building it.
ARG PROGRAM=built

FROM rust:1.95-bookworm AS built
WORKDIR /src
COPY . .
RUN cargo build --release --locked && strip --strip-debug -o /ringkeeper target/release/ringkeeper

FROM ${BASE} AS given
COPY ringkeeper /ringkeeper

FROM ${PROGRAM} AS program

FROM ${BASE}
# Probes written for ZooKeeper's images send their words with nc.
RUN command -v nc || { apt-get update && apt-get install -y --no-install-recommends netcat-openbsd \
    && rm -r /var/lib/apt/lists; }
COPY --from=program /ringkeeper /usr/local/bin/
COPY packaging/zkCli.sh /usr/local/bin/
COPY packaging/zkServer.sh packaging/docker/scripts/ /usr/local/lib/ringkeeper/
RUN /usr/local/lib/ringkeeper/install.sh
ENV ZOO_CONF_DIR=/conf ZOO_DATA_DIR=/data ZOO_DATA_LOG_DIR=/datalog ZOO_LOG_DIR=/logs
VOLUME ["/data", "/datalog", "/logs"]
EXPOSE 2181 2888 3888 8080
HEALTHCHECK --start-period=5m CMD ["zkServer.sh", "status"]
# It starts as root only to take over the volumes, and then becomes an ordinary user.
ENTRYPOINT ["/docker-entrypoint.sh"]
CMD ["zkServer.sh", "start-foreground"]
