# From the top of the repository: docker build -f packaging/docker/Dockerfile -t ringkeeper .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && strip --strip-debug target/release/ringkeeper

FROM debian:bookworm-slim
RUN groupadd --gid 1000 ringkeeper \
    && useradd --uid 1000 --gid 1000 --home-dir /data --shell /usr/sbin/nologin ringkeeper \
    && install -d -m 0750 -o 1000 -g 1000 /data /datalog /conf
COPY --from=build /src/target/release/ringkeeper /usr/local/bin/
COPY --chown=1000:1000 packaging/docker/zoo.cfg /conf/
# A number, so that Kubernetes can tell that it is not root.
USER 1000:1000
WORKDIR /data
VOLUME ["/data", "/datalog"]
EXPOSE 2181 2888 3888
HEALTHCHECK --start-period=5m CMD ["ringkeeper", "status", "--local", "/conf/zoo.cfg"]
ENTRYPOINT ["ringkeeper"]
CMD ["serve", "/conf/zoo.cfg"]
