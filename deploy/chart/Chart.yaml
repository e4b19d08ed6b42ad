# Written by `nsgate chart`. Change the config, and run that again.
apiVersion: v2
name: nsgate
description: Scope Kubernetes operators by namespace label
version: 0.1.0
appVersion: 0.1.0
kubeVersion: '>=1.30.0-0'
