version: 1
settings: {logLevel: warning, logFormat: json, workers: 4}
sharded: [decorator]
clusters: {enabled: true, sources: [argocd, cluster-api, multicluster-runtime]}
scopes:
  - name: a
    namespaces:
      selector: {matchLabels: {a: "on"}, matchExpressions: [{key: b, operator: DoesNotExist}]}
      names: ["team-*", "!team-legacy"]
    resources: [configmaps, widgets.example.com, {name: secrets, watch: namespaced}]
    optIn: restricted
    grants: [{clusterRole: "system:basic-user", serviceAccount: default/default}]
    viewers:
      - default/default
      - {serviceAccount: default/replicated, sharded: true, canaries: [{namespaces: ring=first, pods: track=new}]}
    drain: {finalizers: ["example.com/*"], timeout: 1h30m}
  - name: listed
    namespaces: {fromConfigMap: teams}
    watch: namespaced
    resources: [services, {name: serviceaccounts, watch: tagged}, {name: gadgets.example.com, optional: true}]
    tag: example.com/instance=one
    brake: 50%
  - name: strict
    namespaces: {selector: "strict in (yes,very),!lax"}
    resources: [{name: secrets, allowReadingAll: true}]
    failurePolicy: Fail
    engine: policy
decorators:
  - scope: strict
    onLeave: delete
    writeParent: [labels, annotations]
    related: [configmaps, default/services]
    hookNamespace: hooks
    kinds: [Widget]
    controller:
      apiVersion: metacontroller.k8s.io/v1alpha1
      kind: DecoratorController
      metadata: {name: d}
      spec:
        resources: [{apiVersion: v1, resource: namespaces}]
        attachments: [{apiVersion: v1, resource: configmaps, updateStrategy: {method: InPlace}}]
        resyncPeriodSeconds: 60
        hooks: {sync: {webhook: {url: "http://127.0.0.1:9/sync", timeout: 1.5s}}}
controllers:
  - name: website
    scope: listed
    module: website.py
    image: example.com/website:1
    writes: [endpoints, {name: services, verbs: [patch]}]
    sharded: true
    canaries: [{namespaces: ring=first, pods: track=new}]
