"""Private, but for `sandbox`. Rendering an install, and taking one down."""
