# From the repository's root: make image
ARG BASE=docker.io/library/python:3.13-slim
FROM $BASE AS build
COPY . /src
RUN python -m venv /opt/nsgate \
 && /opt/nsgate/bin/pip install --no-cache-dir -c /src/constraints.txt /src

FROM $BASE
COPY --from=build /opt/nsgate /opt/nsgate
ENV PATH=/opt/nsgate/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["nsgate"]
