# In a checkout: podman build -t registry.example/raild:0.1.0 .     With docker, add -f Containerfile.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/*

FROM python AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv && python3 -m venv /opt/raild
WORKDIR /source
COPY . .
RUN /opt/raild/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python
COPY --from=build /opt/raild /opt/raild
RUN useradd --uid 65532 --user-group --no-log-init --create-home --home-dir /var/lib/raild --shell /usr/sbin/nologin raild
# The SSH library needs a home and a user's name, even where the platform chooses another uid.
ENV PATH=/opt/raild/bin:/usr/bin:/bin HOME=/var/lib/raild USER=raild STATE_DIRECTORY=/var/lib/raild/state
USER 65532:65532
VOLUME /var/lib/raild
EXPOSE 17245
ENTRYPOINT ["raild"]
CMD ["run", "-c", "/etc/raild/raild.yml"]
