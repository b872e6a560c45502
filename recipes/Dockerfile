# An image in which RDMA programs run with no device, capability or other `docker run` option.
# From the root of verbsim's source:
#
#   docker build -f recipes/Dockerfile -t verbsim .
#   docker run --rm verbsim verbsim run -- ibv_devinfo
FROM rust:1-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source/crates/verbsim --root /opt/verbsim

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ibverbs-utils rdmacm-utils perftest \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/verbsim/bin/verbsim /usr/local/bin/
USER nobody
CMD ["verbsim", "demo"]
