read: The RBAC of its chart 41.3.0, which lets it write no finalizer unless Traefik Hub is on.
run: From manifests like its chart's, as a Pod.
images: [traefik]
# It stops routing what vanishes. It only looks up the Services that these name, and nearly every namespace has one.
objects: [ingresses.networking.k8s.io, ingresses.networking.internal.knative.dev, ingressroutes.traefik.io,
  ingressroutetcps.traefik.io, ingressrouteudps.traefik.io, gateways.gateway.networking.k8s.io,
  grpcroutes.gateway.networking.k8s.io, httproutes.gateway.networking.k8s.io, tcproutes.gateway.networking.k8s.io,
  tlsroutes.gateway.networking.k8s.io]
