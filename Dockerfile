# docs/install.md says how to run the image. scripts/test-debian13 follows this file without Docker,
# and knows only the instructions that are here.
FROM debian:trixie-slim AS build
WORKDIR /dunlin
COPY . .
RUN scripts/install-packages build && make package

FROM debian:trixie-slim AS server
COPY --from=build /dunlin/build/*.deb /tmp/
RUN apt-get -q update && \
    DEBIAN_FRONTEND=noninteractive apt-get -q install -y --no-install-recommends /tmp/*.deb && \
    rm -r /tmp/*.deb /var/lib/apt/lists/*
# Models are kept where vLLM's image keeps them, and any user may write there.
RUN chmod 711 /root && install -d -m 1777 /root/.cache /root/.cache/huggingface
ENV XDG_CACHE_HOME=/root/.cache
USER 1000:1000
EXPOSE 8000
# The container's own address. `docker run -p` decides who can reach it.
ENTRYPOINT ["dunlin", "serve", "--host", "0.0.0.0"]
