read: The finalizers of baremetal-operator at 02aa505.
run: 02aa505 by hand with the fixture provisioner, from a config with these finalizers. Not from this output.
images: [metal3-io/baremetal-operator]
finalizers: ["*.metal3.io", "baremetalhost.metal3.io/*", metal3.io/hostclaim]
# It holds each host's BMC credentials with baremetalhost.metal3.io/secret.
finalizes: [secrets]
