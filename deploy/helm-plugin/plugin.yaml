# A post-renderer for Helm 4. It runs the nsgate on your PATH.
apiVersion: v1
type: postrenderer/v1
name: nsgate-adopt
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: nsgate
      args: [adopt]
