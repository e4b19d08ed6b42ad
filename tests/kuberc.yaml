# kubectl's defaults under `make test`. Parsing the server's OpenAPI would cost each repeated apply two seconds of CPU.
apiVersion: kubectl.config.k8s.io/v1beta1
kind: Preference
defaults:
  - command: apply
    options: [{name: openapi-patch, default: "false"}]
