# From the root of the checkout: docker build --file deploy/Dockerfile --tag sandpost .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package sandpost

FROM debian:bookworm-slim
# Plugins' HTTPS calls and TLS to NATS need the roots. Health checks need curl.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 10001 --group 10001 /cache
COPY --from=build /source/target/release/sandpost /usr/local/bin/

USER 10001:10001
# Mount or copy sandpost.toml and plugins/ here.
WORKDIR /project
ENV XDG_CACHE_HOME=/cache SANDPOST_ADMIN=0.0.0.0:9090 SANDPOST_LOG_FORMAT=json
EXPOSE 9090
HEALTHCHECK --interval=10s --start-period=2m CMD ["curl", "--fail", "--silent", "http://127.0.0.1:9090/readyz"]
ENTRYPOINT ["sandpost"]
CMD ["run"]
