# The config of deploy/base, and of `nsgate sandbox` when it is given none.
version: 1
scopes:
  - name: demo
    namespaces:
      selector: nsgate.dev/demo=true
    resources:
      - configmaps
      - deployments.apps
