# From the repository's root: docker build -f deploy/Dockerfile -t triton-watchdog .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY requirements.lock .
RUN python3 -m venv /opt/triton-watchdog \
    && /opt/triton-watchdog/bin/pip install --require-hashes -r requirements.lock
COPY . .
RUN /opt/triton-watchdog/bin/pip install --no-deps . \
    && /opt/triton-watchdog/bin/pip uninstall --yes pip setuptools \
    && find /opt/triton-watchdog -type d -name tests -prune -exec rm -r {} +

FROM ${BASE}
COPY --from=build /opt/triton-watchdog /opt/triton-watchdog
RUN install -d -o 65532 -g 65532 /var/lib/triton-watchdog
ENV PATH=/opt/triton-watchdog/bin:$PATH \
    TRITON_WATCHDOG_LISTEN=0.0.0.0:19277 \
    TRITON_WATCHDOG_STATE_DIR=/var/lib/triton-watchdog \
    NVIDIA_DRIVER_CAPABILITIES=utility
USER 65532:65532
# The only place that it writes to.
VOLUME /var/lib/triton-watchdog
EXPOSE 19277
ENTRYPOINT ["triton-watchdog"]
CMD ["run"]
