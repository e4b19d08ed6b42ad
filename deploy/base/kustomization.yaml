# nsgate.yaml is rendered from ../config.yaml by `make base`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - nsgate.yaml
