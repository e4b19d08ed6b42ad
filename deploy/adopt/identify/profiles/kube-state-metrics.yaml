read: The metrics store of 2.20.0, which drops the series of an object that vanishes. It writes no object.
run: 2.20.0 from this profile's output, as a Pod.
images: [kube-state-metrics]
objects: []
