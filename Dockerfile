# Untested: no container engine was at hand when this was written.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/onceward-cli --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /app onceward
COPY --from=build /installed/bin/onceward /usr/local/bin/onceward
USER onceward
WORKDIR /app
EXPOSE 8000
ENTRYPOINT ["onceward"]
CMD ["serve"]
