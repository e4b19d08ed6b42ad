# Metal3's baremetal-operator takes no label selector, so it reads through the proxy (docs/proxy.md).
# Leave --namespace and WATCH_NAMESPACE empty, and set KUBECONFIG to a file whose server is the proxy's
# /scopes/metal3. Remove baremetal-operator-manager-rolebinding: the grant below takes its place.
# If it uses an Ironic resource or HostClaims, give it its own cluster-wide get, list and watch on
# ironics.ironic.metal3.io or namespaces.
version: 1
scopes:
  - name: metal3
    namespaces:
      selector: metal3.io/enabled=true
    resources:
      - baremetalhosts.metal3.io
      - bmceventsubscriptions.metal3.io
      - dataimages.metal3.io
      - firmwareschemas.metal3.io
      - hardwaredata.metal3.io
      - hostclaims.metal3.io
      - hostdeploypolicies.metal3.io
      - hostfirmwarecomponents.metal3.io
      - hostfirmwaresettings.metal3.io
      - hostupdatepolicies.metal3.io
      - preprovisioningimages.metal3.io
      - {name: secrets, allowReadingAll: true}  # BMC credentials
    grants:
      - clusterRole: baremetal-operator-manager-role
        serviceAccount: baremetal-operator-system/baremetal-operator-controller-manager
    viewers: [baremetal-operator-system/baremetal-operator-controller-manager]
    drain:
      finalizers: ["*.metal3.io", "baremetalhost.metal3.io/*"]
