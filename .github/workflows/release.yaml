# Publishes the image and the default chart for a tag such as v0.1.0. This has never been run.
name: release
on:
  push: {tags: ["v*"]}
permissions: {contents: read, packages: write}
jobs:
  release:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.13"}
      - uses: azure/setup-helm@v4
      - run: make test faults ROUNDS=1
      - name: Publish
        env: {TOKEN: "${{ github.token }}", REGISTRY: "${{ vars.REGISTRY }}"}
        run: |
          test "v$(.venv/bin/nsgate --version | cut -d' ' -f2)" = "$GITHUB_REF_NAME"
          place="${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY_OWNER,,}"
          image="$place/nsgate:${GITHUB_REF_NAME#v}"
          docker login "$REGISTRY" -u "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          make image BUILDER=docker IMAGE="$image"
          docker push "$image"
          .venv/bin/nsgate chart -f deploy/config.yaml --image "$image" chart
          helm package chart
          helm push nsgate-*.tgz "oci://$place/charts"
