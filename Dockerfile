# pulkdb with the layout and the entrypoint contract of the official mongo image. See docs/testing.md.
ARG BUILD_IMAGE=docker.io/library/rust:1.100-bookworm
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=release
WORKDIR /src
COPY . .
RUN cargo install --locked --path crates/pulkdb --profile "$PROFILE" --root /out && strip /out/bin/pulkdb

FROM ${BASE_IMAGE}
# pulkdb does not use OpenSSL; Testcontainers modules make their key files with it.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssl \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 999 mongodb \
    && useradd --system --uid 999 --gid mongodb --home-dir /data/db mongodb \
    && install -d -o mongodb -g mongodb /data/db /data/configdb \
    && mkdir /docker-entrypoint-initdb.d \
    && for name in mongod mongosh mongo; do ln -s pulkdb "/usr/bin/$name"; done
COPY --from=build /out/bin/pulkdb /usr/bin/
COPY packages/docker/docker-entrypoint.sh packages/docker/pulkdb-health /usr/local/bin/

ENV HOME=/data/db
VOLUME /data/db /data/configdb
EXPOSE 27017
HEALTHCHECK --interval=2s --timeout=5s --start-period=5m --retries=5 CMD ["pulkdb-health"]
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["mongod"]
