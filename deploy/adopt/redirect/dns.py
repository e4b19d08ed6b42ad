"""Lets a Pod resolve the proxy's name.

Kubernetes gives a Pod the API server as an IP address. The proxy is a name, which only the cluster's DNS knows, and
only through the search domains that the kubelet writes for the policies `ClusterFirst` and `ClusterFirstWithHostNet`.
"""

from collections.abc import Iterator

from nsgate.core.base.yamlio import Json


def resolve_proxy(pod: Json, host: str) -> Iterator[str]:
    """Gives the Pod the cluster's DNS, unless it has name servers of its own or an address for `host`."""
    for alias in pod.get("hostAliases") or ():
        if host in (alias.get("hostnames") or ()):
            return
    use_an_alias = f"add an entry under hostAliases that maps {host} to the ClusterIP of the proxy's Service"
    policy = pod.get("dnsPolicy") or "ClusterFirst"
    if policy == "None":
        yield (
            "has dnsPolicy None. To find the proxy, its dnsConfig must name the cluster's DNS and search the cluster's "
            f"domain. Otherwise, {use_an_alias}"
        )
        return
    if pod.get("hostNetwork"):
        pod["dnsPolicy"] = "ClusterFirstWithHostNet"  # on the node's network, ClusterFirst means the node's DNS
    elif policy == "Default":
        pod["dnsPolicy"] = "ClusterFirst"
    if policy == "Default":
        yield (
            f"now has dnsPolicy {pod['dnsPolicy']} in place of Default, so that its Pods find the proxy. "
            f"If they must work without the cluster's DNS, {use_an_alias}, and adopt the operator again"
        )
    if _has_too_low_ndots(pod, host):
        yield f"sets ndots below 3. An image that uses musl, as Alpine does, then cannot resolve {host}. Raise ndots"


def _has_too_low_ndots(pod: Json, host: str) -> bool:
    """Whether `host` has at least `ndots` dots. musl then never tries the search domains, while glibc and Go do."""
    dns_config = pod.get("dnsConfig") or {}
    options = dns_config.get("options") or ()
    values = [str(option.get("value")) for option in options if option.get("name") == "ndots"]
    too_low = [str(number) for number in range(host.count(".") + 1)]
    return any(value in too_low for value in values)
