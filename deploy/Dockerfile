# From the repository's root: docker build -f deploy/Dockerfile -t nsgate:0.1.0 .
FROM python:3.13-slim AS build
COPY . /src
RUN python -m venv /opt/nsgate \
 && /opt/nsgate/bin/pip install --no-cache-dir -c /src/constraints.txt /src

FROM python:3.13-slim
COPY --from=build /opt/nsgate /opt/nsgate
ENV PATH=/opt/nsgate/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["nsgate"]
