# A manifest of Metacontroller's, which nsgate takes as it is. `resources` selects the parents that hook.py is called for,
# and `attachments` lists the kinds that the hook may ask for.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: DecoratorController
metadata:
  name: profiles
spec:
  resyncPeriodSeconds: 3600
  resources:
    - apiVersion: v1
      resource: namespaces
      labelSelector:
        matchLabels: {example.com/profile: "true"}
  attachments:
    - {apiVersion: v1, resource: secrets, updateStrategy: {method: OnDelete}}
    - {apiVersion: v1, resource: configmaps, updateStrategy: {method: OnDelete}}
    - {apiVersion: apps/v1, resource: deployments, updateStrategy: {method: InPlace}}
    - {apiVersion: v1, resource: services, updateStrategy: {method: InPlace}}
    - {apiVersion: networking.istio.io/v1alpha3, resource: destinationrules, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      webhook: {url: "http://127.0.0.1:8000/sync"}
