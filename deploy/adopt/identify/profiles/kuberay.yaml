read: The finalizers and the RBAC of 1.7.0.
run: 1.7.0 from this profile's output, as a Pod.
images: [kuberay/operator]
finalizers: ["ray.io/*"]
