"""A real control plane on loopback, with nsgate installed. The names below are public: see docs/sandbox.md."""

from nsgate.deploy.sandbox._sandbox import Sandbox

__all__ = ["Sandbox"]
