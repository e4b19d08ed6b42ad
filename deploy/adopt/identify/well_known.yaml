# The kinds that operators commonly have rights to, and whose CRDs are not in their own manifests. By API group.
# `cluster` includes virtual kinds, which exist only in RBAC. `namespaced: "*"` covers every kind that is not under
# `cluster`, and a group that begins with "*." covers the groups below it.
#
# A right to a kind under `cluster` stays cluster-wide, so list there only what is certain to be in no namespace.

# Kubernetes' own add-ons
autoscaling.k8s.io: {namespaced: [verticalpodautoscalers, verticalpodautoscalercheckpoints]}
app.k8s.io: {namespaced: [applications]}
auditregistration.k8s.io: {cluster: [auditsinks]}
csi.storage.k8s.io: {cluster: [csidrivers, csinodeinfos]}
custom.metrics.k8s.io: {namespaced: "*"}
external.metrics.k8s.io: {namespaced: "*"}
externaldns.k8s.io: {namespaced: [dnsendpoints]}
gateway.networking.k8s.io:
  cluster: [gatewayclasses]
  namespaced: [backendtlspolicies, gateways, grpcroutes, httproutes, listenersets, referencegrants, tcproutes, tlsroutes,
    udproutes]
groupsnapshot.storage.k8s.io:
  cluster: [volumegroupsnapshotclasses, volumegroupsnapshotcontents]
  namespaced: [volumegroupsnapshots]
jobset.x-k8s.io: {namespaced: [jobsets]}
k8s.cni.cncf.io: {namespaced: [ipamclaims, multi-networkpolicies, network-attachment-definitions]}
leaderworkerset.x-k8s.io: {namespaced: [leaderworkersets]}
migration.k8s.io: {cluster: [storagestates, storageversionmigrations]}
multicluster.x-k8s.io: {namespaced: [clusterprofiles, serviceexports, serviceimports]}
scheduling.x-k8s.io: {namespaced: [elasticquotas, podgroups]}
secrets-store.csi.x-k8s.io: {namespaced: [secretproviderclasses, secretproviderclasspodstatuses]}
snapshot.storage.k8s.io: {cluster: [volumesnapshotclasses, volumesnapshotcontents], namespaced: [volumesnapshots]}
wgpolicyk8s.io: {cluster: [clusterpolicyreports], namespaced: [policyreports]}
cluster.x-k8s.io:
  namespaced: [clusterclasses, clusters, machinedeployments, machinehealthchecks, machinepools, machines, machinesets]

# OpenShift
apps.openshift.io: {namespaced: [deploymentconfigs]}
authorization.openshift.io: {cluster: [clusterrolebindings, clusterroles], namespaced: [rolebindings, roles]}
build.openshift.io: {namespaced: [buildconfigs, builds]}
cloudcredential.openshift.io: {namespaced: [credentialsrequests]}
config.openshift.io:
  cluster: [apiservers, authentications, builds, clusteroperators, clusterversions, consoles, dnses, featuregates,
    imagecontentpolicies, imagedigestmirrorsets, images, imagetagmirrorsets, infrastructures, ingresses, networks, nodes,
    oauths, operatorhubs, projects, proxies, schedulers]
console.openshift.io:
  cluster: [consoleclidownloads, consoleexternalloglinks, consolelinks, consolenotifications, consoleplugins,
    consolequickstarts, consolesamples, consoleyamlsamples]
image.openshift.io:
  cluster: [images]
  namespaced: [imagestreamimages, imagestreamimports, imagestreammappings, imagestreams, imagestreamtags, imagetags]
logging.openshift.io: {namespaced: "*"}
machine.openshift.io: {namespaced: [controlplanemachinesets, machinehealthchecks, machines, machinesets]}
machineconfiguration.openshift.io:
  cluster: [containerruntimeconfigs, controllerconfigs, kubeletconfigs, machineconfigpools, machineconfigs]
network.openshift.io: {cluster: [clusternetworks, hostsubnets, netnamespaces], namespaced: [egressnetworkpolicies]}
oauth.openshift.io: {cluster: [oauthaccesstokens, oauthclients]}
operator.openshift.io:
  cluster: [cloudcredentials, consoles, dnses, imagecontentsourcepolicies, networks, openshiftcontrollermanagers]
  namespaced: [ingresscontrollers, kubedeschedulers]
project.openshift.io: {cluster: [projectrequests, projects]}
quota.openshift.io: {cluster: [clusterresourcequotas], namespaced: [appliedclusterresourcequotas]}
route.openshift.io: {namespaced: [routes]}
security.openshift.io: {cluster: [securitycontextconstraints]}
template.openshift.io: {namespaced: [processedtemplates, templateinstances, templates]}
user.openshift.io: {cluster: [groups, identities, users]}
operators.coreos.com:
  cluster: [olmconfigs, operators]
  namespaced: [catalogsources, clusterserviceversions, installplans, operatorconditions, operatorgroups, subscriptions]
packages.operators.coreos.com: {namespaced: [packagemanifests]}
k8s.ovn.org: {cluster: [egressips], namespaced: [egressfirewalls, egressqoses, egressservices]}
hive.openshift.io:
  cluster: [clusterimagesets, hiveconfigs, selectorsyncsets]
  namespaced: [clusterclaims, clusterdeployments, clusterdeprovisions, clusterpools, clusterprovisions, dnszones,
    machinepools, syncsets]
hypershift.openshift.io: {namespaced: [hostedclusters, hostedcontrolplanes, nodepools]}
ocs.openshift.io: {namespaced: [ocsinitializations, storageclusters]}
replication.storage.openshift.io: {cluster: [volumereplicationclasses], namespaced: [volumereplications]}

# Open Cluster Management
addon.open-cluster-management.io:
  cluster: [addontemplates, clustermanagementaddons]
  namespaced: [addondeploymentconfigs, managedclusteraddons]
cluster.open-cluster-management.io:
  cluster: [clusterclaims, managedclusters, managedclustersets]
  namespaced: [addonplacementscores, clustercurators, managedclustersetbindings, placementdecisions, placements]
operator.open-cluster-management.io: {cluster: [clustermanagers, klusterlets], namespaced: [multiclusterhubs]}
policy.open-cluster-management.io: {namespaced: "*"}
view.open-cluster-management.io: {namespaced: [managedclusterviews]}
work.open-cluster-management.io: {cluster: [appliedmanifestworks], namespaced: [manifestworkreplicasets, manifestworks]}

# Operators that others build on
"*.k8s.elastic.co": {namespaced: "*"}
"*.services.k8s.aws": {namespaced: "*"}
services.k8s.aws: {cluster: [iamroleselectors], namespaced: [adoptedresources, fieldexports]}
extensions.istio.io: {namespaced: "*"}
networking.istio.io: {namespaced: "*"}
security.istio.io: {namespaced: "*"}
telemetry.istio.io: {namespaced: "*"}
"*.toolkit.fluxcd.io": {namespaced: "*"}
acme.cert-manager.io: {namespaced: [challenges, orders]}
cert-manager.io: {cluster: [clusterissuers, signers], namespaced: [certificaterequests, certificates, issuers]}
argoproj.io:
  cluster: [clusteranalysistemplates, clusterworkflowtemplates]
  namespaced: [analysisruns, analysistemplates, applications, applicationsets, appprojects, argocds, cronworkflows,
    experiments, rollouts, workflows, workflowtemplates]
cdi.kubevirt.io: {cluster: [cdiconfigs, cdis, storageprofiles], namespaced: [dataimportcrons, datasources, datavolumes]}
certmanager.k8s.io: {cluster: [clusterissuers], namespaced: [certificaterequests, certificates, issuers]}
dapr.io: {namespaced: [components, configurations, httpendpoints, resiliencies, subscriptions]}
eventing.knative.dev: {namespaced: [brokers, eventtypes, triggers]}
external-secrets.io:
  cluster: [clusterexternalsecrets, clustersecretstores]
  namespaced: [externalsecrets, pushsecrets, secretstores]
export.kubevirt.io: {namespaced: [virtualmachineexports]}
flows.knative.dev: {namespaced: [parallels, sequences]}
getambassador.io: {namespaced: "*"}
gateway.envoyproxy.io: {namespaced: "*"}
grafana.integreatly.org: {namespaced: "*"}
instancetype.kubevirt.io:
  cluster: [virtualmachineclusterinstancetypes, virtualmachineclusterpreferences]
  namespaced: [virtualmachineinstancetypes, virtualmachinepreferences]
integreatly.org: {namespaced: [grafanadashboards, grafanadatasources, grafananotificationchannels, grafanas]}
kafka.strimzi.io: {namespaced: "*"}
keda.sh: {cluster: [clustertriggerauthentications], namespaced: [scaledjobs, scaledobjects, triggerauthentications]}
kubevirt.io:
  namespaced: [kubevirts, virtualmachineinstancemigrations, virtualmachineinstancepresets,
    virtualmachineinstancereplicasets, virtualmachineinstances, virtualmachines]
messaging.knative.dev: {namespaced: [channels, inmemorychannels, subscriptions]}
metal3.io:
  cluster: [provisionings]
  namespaced: [baremetalhosts, baremetalswitches, bmceventsubscriptions, dataimages, firmwareschemas, hardwaredata,
    hostclaims, hostdeploypolicies, hostfirmwarecomponents, hostfirmwaresettings, hostupdatepolicies,
    preprovisioningimages]
ironic.metal3.io: {namespaced: [ironics]}
monitoring.coreos.com:
  namespaced: [alertmanagerconfigs, alertmanagers, podmonitors, probes, prometheusagents, prometheuses, prometheusrules,
    scrapeconfigs, servicemonitors, thanosrulers]
monitoring.rhobs: {namespaced: "*"}
objectbucket.io: {cluster: [objectbuckets], namespaced: [objectbucketclaims]}
postgres-operator.crunchydata.com: {namespaced: "*"}
projectcontour.io: {namespaced: "*"}
rabbitmq.com: {namespaced: "*"}
ray.io: {namespaced: [rayclusters, raycronjobs, rayjobs, rayservices]}
bitnami.com: {namespaced: [sealedsecrets]}
scheduling.volcano.sh: {cluster: [queues], namespaced: [podgroups]}
serving.knative.dev: {namespaced: [configurations, domainmappings, revisions, routes, services]}
sources.knative.dev: {namespaced: "*"}
subresources.kubevirt.io: {namespaced: [virtualmachineinstances, virtualmachines]}
tekton.dev: {cluster: [clustertasks], namespaced: [customruns, pipelineruns, pipelines, stepactions, taskruns, tasks]}
traefik.io:
  namespaced: [ingressroutes, ingressroutetcps, ingressrouteudps, middlewares, middlewaretcps, serverstransports,
    serverstransporttcps, tlsoptions, tlsstores, traefikservices]
triggers.tekton.dev:
  cluster: [clusterinterceptors, clustertriggerbindings]
  namespaced: [eventlisteners, interceptors, triggerbindings, triggers, triggertemplates]
velero.io: {namespaced: "*"}
