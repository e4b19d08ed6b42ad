read: The finalizers, the chart's RBAC and the CA injector at 2d0d7f7.
run: 1.21.1, by hand, adopted from its chart.
images: [cert-manager-controller, cert-manager-cainjector, cert-manager-webhook]
finalizers: [finalizer.acme.cert-manager.io, acme.cert-manager.io/finalizer]
# It also watches Gateways and Ingresses, but only to make Certificates, and those hold the drain.
objects: [certificaterequests.cert-manager.io, certificates.cert-manager.io, challenges.acme.cert-manager.io,
  issuers.cert-manager.io, orders.acme.cert-manager.io]
notes:
  - cert-manager's CA injector now fills in only cert-manager's own webhook registrations and CRDs, and reads only the
    Certificates in members. To have it fill in another operator's object, pass --owns RESOURCE/NAME, and opt that
    operator's namespace in.
