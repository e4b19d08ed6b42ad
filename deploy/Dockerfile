# From the repository's root: make image
ARG BASE=docker.io/library/python:3.13-slim

# The dependencies have a layer of their own, which a change to the source leaves cached.
FROM $BASE AS dependencies
COPY pyproject.toml constraints.txt /src/
RUN python -m venv /opt/nsgate \
 && python -c "import tomllib; print(*tomllib.load(open('/src/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    > /src/requirements.txt \
 && /opt/nsgate/bin/pip install --no-cache-dir -c /src/constraints.txt -r /src/requirements.txt \
 && rm -r /src

FROM dependencies AS build
COPY . /src
RUN /opt/nsgate/bin/pip install --no-cache-dir --no-deps --root /installed /src

FROM dependencies
COPY --from=build /installed/opt/nsgate /opt/nsgate
ENV PATH=/opt/nsgate/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["nsgate"]
