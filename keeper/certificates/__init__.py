"""Stores and publishes the certificates that `nsgate.certs` makes.

`renewal` reads the two certificate Secrets, has `certs.renew` decide their next content, and writes that through
`secrets`. It then copies the CAs into the webhook registrations, so that the API server trusts the webhook. `ca_maps`
copies the CAs into the namespace of each ServiceAccount that may use the proxy (viewer), so that the operators trust
the proxy. `ca_maps` runs even when someone else issues the certificates.
"""
