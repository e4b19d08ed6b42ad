# Metal3's baremetal-operator through the proxy (docs/guides/connect-an-operator-by-hand.md).
# Nothing is tagged, and nobody reads outside the members.
# Leave --namespace and WATCH_NAMESPACE empty, and delete baremetal-operator-manager-rolebinding: the grant takes
# its place. Its list of Namespaces shows the members. Ironics and its other kinds need no entry, as the proxy merges
# every kind that the grant covers; the namespace of its Ironic must be a member.
version: 1
scopes:
  - name: metal3
    namespaces:
      selector: metal3.io/enabled=true
    resources:
      - {name: baremetalhosts.metal3.io, watch: namespaced}
      - {name: baremetalswitches.metal3.io, watch: namespaced}
      - {name: bmceventsubscriptions.metal3.io, watch: namespaced}
      - {name: dataimages.metal3.io, watch: namespaced}
      - {name: hardwaredata.metal3.io, watch: namespaced}
      - {name: hostclaims.metal3.io, watch: namespaced}
      - {name: preprovisioningimages.metal3.io, watch: namespaced}
      - {name: secrets, watch: namespaced, finalizers: true}
    grants:
      - clusterRole: baremetal-operator-manager-role
        serviceAccount: baremetal-operator-system/baremetal-operator-controller-manager
    viewers: [baremetal-operator-system/baremetal-operator-controller-manager]
    # A namespace that opts out also stays served while it holds an object of the metal3.io kinds above.
    drain:
      finalizers: ["*.metal3.io", "baremetalhost.metal3.io/*", metal3.io/hostclaim]
