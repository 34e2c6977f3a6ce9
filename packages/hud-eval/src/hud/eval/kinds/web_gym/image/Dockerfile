ARG BASE=python:3.11-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        chromium fonts-dejavu-core fonts-liberation fonts-noto-color-emoji fonts-wqy-microhei \
        openbox tigervnc-standalone-server \
    && rm -rf /var/lib/apt/lists/*

USER nobody:nogroup
CMD []
