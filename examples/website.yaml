# The config for website.py: the namespaces that it serves, what it reads there, and what it may write.
version: 1
scopes:
  - name: websites
    namespaces: {selector: example.com/websites=true}
    resources: [websites.example.com, deployments.apps, services, {name: secrets, watch: namespaced}]
controllers:
  - name: website
    scope: websites
    module: examples/website.py
    writes:
      - {name: websites.example.com, verbs: [patch]}
      - deployments.apps
      - services
      - {name: configmaps, verbs: [delete]}
