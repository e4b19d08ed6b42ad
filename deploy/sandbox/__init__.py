"""A real control plane on loopback, with nsgate installed. The public names: docs/reference/sandbox.md."""

from nsgate.deploy.sandbox._sandbox import Sandbox

__all__ = ["Sandbox"]
