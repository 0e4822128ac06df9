name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write

jobs:
  release:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Check that the tag is the package's version
        run: |
          version=$(python -c 'import tomllib; print(tomllib.load(open("pyproject.toml", "rb"))["project"]["version"])')
          test "v$version" = "$GITHUB_REF_NAME"
          echo "VERSION=$version" >> "$GITHUB_ENV"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
      - name: Build the wheel, and the chart with this image as its default
        run: |
          pipx run build
          yq --inplace '.image = strenv(IMAGE) + ":" + strenv(VERSION)' deploy/helm/triton-watchdog/values.yaml
          helm package deploy/helm/triton-watchdog --destination chart
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          file: deploy/Dockerfile
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ env.IMAGE }}:${{ env.VERSION }}
      - name: Publish the chart and the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm push chart/*.tgz "oci://$IMAGE/charts"
          gh release create "$GITHUB_REF_NAME" dist/* chart/*.tgz --verify-tag --notes-file CHANGELOG.md
