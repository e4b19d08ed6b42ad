# Argo Workflows. In workflow-controller-configmap, set:
#   instanceID: nsgate
# The label's key is fixed. Pods are not listed: the controller copies the label to those that it creates.
version: 1
scopes:
  - name: argo-workflows
    namespaces:
      selector: workflows.argoproj.io/enabled=true
    tag: workflows.argoproj.io/controller-instanceid=nsgate
    resources:
      - workflows.argoproj.io
      - cronworkflows.argoproj.io
      # For the Argo Server, which refuses objects of another instance.
      - workflowtemplates.argoproj.io
      - workfloweventbindings.argoproj.io
    drain:
      # A namespace that opts out stays served while it holds one of these.
      objects:
        - workflows.argoproj.io
        - cronworkflows.argoproj.io
      finalizers: [workflows.argoproj.io/artifact-gc]
