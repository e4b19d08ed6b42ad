# The same as decorator.yaml in Metacontroller's other format, in which attachments are called children.
apiVersion: metacontroller.k8s.io/v1alpha1
kind: CompositeController
metadata:
  name: profiles
spec:
  resyncPeriodSeconds: 3600
  generateSelector: true
  parentResource: {apiVersion: v1, resource: namespaces}
  childResources:
    - {apiVersion: v1, resource: secrets, updateStrategy: {method: OnDelete}}
    - {apiVersion: v1, resource: configmaps, updateStrategy: {method: OnDelete}}
    - {apiVersion: apps/v1, resource: deployments, updateStrategy: {method: InPlace}}
    - {apiVersion: v1, resource: services, updateStrategy: {method: InPlace}}
    - {apiVersion: networking.istio.io/v1alpha3, resource: destinationrules, updateStrategy: {method: InPlace}}
  hooks:
    sync:
      webhook: {url: "http://127.0.0.1:8000/sync"}
