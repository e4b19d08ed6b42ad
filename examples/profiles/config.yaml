# Gives every namespace with the label example.com/profile=true the objects that hook.py asks for.
version: 1
scopes:
  - name: profiles
    namespaces: {selector: example.com/profile=true}
decorators:
  - scope: profiles
    controller: decorator.yaml  # or composite.yaml
