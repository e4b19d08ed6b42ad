"""Letting a Pod resolve the proxy's name.

Kubernetes gives a Pod the API server as an IP address. The proxy is a name, which only the cluster's DNS knows, and
only through the search domains that the kubelet writes for the policies `ClusterFirst` and `ClusterFirstWithHostNet`.
"""

from collections.abc import Iterator

from nsgate.core.base.yamlio import Json


def resolve_proxy(pod: Json, host: str) -> Iterator[str]:
    """Gives the Pod the cluster's DNS, unless it has name servers of its own or an address for `host`."""
    if any(host in (alias.get("hostnames") or ()) for alias in pod.get("hostAliases") or ()):
        return
    way_out = f"give {host} its Service's ClusterIP under hostAliases"
    policy = pod.get("dnsPolicy") or "ClusterFirst"
    if policy == "None":
        yield f"has dnsPolicy None. Its dnsConfig must name the cluster's DNS and search its domain; or else {way_out}"
        return
    if pod.get("hostNetwork"):
        pod["dnsPolicy"] = "ClusterFirstWithHostNet"  # on the node's network, ClusterFirst means the node's DNS
    elif policy == "Default":
        pod["dnsPolicy"] = "ClusterFirst"
    if policy == "Default":
        yield (
            f"now has dnsPolicy {pod['dnsPolicy']} in place of Default, to find the proxy. "
            f"If it must work without the cluster's DNS, {way_out} and adopt it again"
        )
    if _searches_too_little(pod, host):
        yield f"sets ndots below 3, with which an image that uses musl, as Alpine does, cannot resolve {host}; raise it"


def _searches_too_little(pod: Json, host: str) -> bool:
    """Whether `host` has at least `ndots` dots. musl then never tries the search domains, while glibc and Go do."""
    options = (pod.get("dnsConfig") or {}).get("options") or ()
    limits = [str(option.get("value")) for option in options if option.get("name") == "ndots"]
    too_low = [str(number) for number in range(host.count(".") + 1)]
    return any(limit in too_low for limit in limits)
