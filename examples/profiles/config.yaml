version: 1
scopes:
  - name: profiles
    namespaces: {selector: example.com/profile=true}
decorators:
  - scope: profiles
    controller: decorator.yaml  # or composite.yaml
