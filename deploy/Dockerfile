# From the repository's root: docker build -f deploy/Dockerfile -t profiler .
FROM rust:1.95.0-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin profiler

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/profiler /usr/local/bin/
COPY LICENSE-APACHE LICENSE-MIT NOTICE /usr/share/doc/profiler/
VOLUME /var/lib/profiler
HEALTHCHECK CMD ["profiler", "status"]
ENTRYPOINT ["profiler"]
CMD ["run"]
