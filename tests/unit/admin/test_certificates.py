"""What `nsgate status` finds about certificates: Pods that must restart to trust a new CA, and an unpublished issuer.

The Pods and ConfigMaps are made by hand. The keeper publishes the CA NEW beside OLD at the time CHANGE.
"""

from datetime import UTC, datetime, timedelta

import pytest
from kubernetes_asyncio import client

from nsgate.admin.status.certificates import issuer_finding, restart_finding
from nsgate.certs.issue import new_ca, new_leaf, pem
from nsgate.certs.publication import annotation_for
from nsgate.core.model import install
from support import encoded

CHANGE = datetime(2030, 6, 1, 12, tzinfo=UTC)
OLD = new_ca(CHANGE - timedelta(days=100))
NEW = new_ca(CHANGE - timedelta(days=50))  # an issuer may have made its CA long before nsgate gets it
SOURCES = [
    client.V1VolumeProjection(),
    client.V1VolumeProjection(config_map=client.V1ConfigMapProjection(name="nsgate-ca")),
]
VOLUME = client.V1Volume(name="access", projected=client.V1ProjectedVolumeSource(sources=SOURCES))


def published(cas, before=None, now=CHANGE):
    """Returns the ConfigMap in which the keeper publishes `cas`. `before` is the ConfigMap that it replaces."""
    bundle = pem([ca.certificate for ca in cas]).decode()
    annotations = {install.CA_ADDED_ANNOTATION: annotation_for(bundle, before, now)}
    return {"metadata": {"annotations": annotations}, "data": {"ca.crt": bundle}}


def minute(number):
    return CHANGE + timedelta(minutes=number)


def container(started):
    running = None if started is None else client.V1ContainerStateRunning(started_at=minute(started))
    state = client.V1ContainerState(running=running)
    return client.V1ContainerStatus(
        name="main", image="operator", image_id="", ready=True, restart_count=0, state=state
    )


def pod(started, *containers_started, deleted=None, volumes=(VOLUME,)):
    """Returns a Pod. Start times are in minutes after CHANGE, and a container whose time is None is waiting."""
    return client.V1Pod(
        metadata=client.V1ObjectMeta(name="operator-1", deletion_timestamp=deleted),
        spec=client.V1PodSpec(containers=[], volumes=list(volumes)),
        status=client.V1PodStatus(
            start_time=minute(started), container_statuses=list(map(container, containers_started))
        ),
    )


def must_restart(viewer_pod, ca_map):
    return restart_finding("ops/operator", [viewer_pod], ca_map) is not None


CHANGED = published([NEW, OLD], published([OLD]))
PODS = {  # each Pod, and whether it must restart
    "started before": (pod(-5, -5), True),
    "started in the same second": (pod(0, 0), True),
    "started after": (pod(0.1, 0.2), False),
    "container restarted before the kubelet must have updated the volume": (pod(-5, 1), True),
    "container restarted later": (pod(-5, 3), False),
    "one container of two restarted": (pod(-5, 3, -5), True),
    "container restarted without the ConfigMap": (pod(-5, 3, volumes=()), True),
    "container yet to start": (pod(-5, None), False),
    "containers not reported": (pod(-5), True),
    "being deleted": (pod(-5, deleted=CHANGE), False),
}


@pytest.mark.parametrize("case", PODS)
def test_a_pod_is_named_while_it_may_lack_the_new_ca(case):
    viewer_pod, named = PODS[case]
    assert must_restart(viewer_pod, CHANGED) == named


def test_the_finding_names_the_pod_the_time_and_the_way_out():
    mounted = restart_finding("ops/operator", [pod(-5, -5)], CHANGED)
    assert "operator-1" in mounted.problem and "2030-06-01 at 12:00" in mounted.problem
    assert "rollout restart -n ops" in mounted.fix and "kubeconfig" not in mounted.fix
    assert "nsgate kubeconfig" in restart_finding("ops/operator", [pod(-5, -5, volumes=())], CHANGED).fix


def test_removing_a_ca_asks_for_no_further_restart():
    later = CHANGE + timedelta(days=1)
    old_removed = published([NEW], CHANGED, later)
    assert must_restart(pod(-5, -5), old_removed) and not must_restart(pod(5, 5), old_removed)
    assert not must_restart(pod(-5, -5), published([OLD], CHANGED, later))


@pytest.mark.parametrize(
    "before",
    [
        None,
        {**published([OLD]), "metadata": {}},
        {**published([OLD]), "metadata": {"annotations": {install.CA_ADDED_ANNOTATION: '{"a": "2030-01-01"}'}}},
        {**published([OLD]), "data": {"ca.crt": "edited"}},
    ],
    ids=["deleted", "from an earlier release", "with a damaged annotation", "with damaged data"],
)
def test_writing_the_same_ca_again_names_only_pods_that_are_older_than_the_ca(before):
    ca_map = published([OLD], before)
    long_ago = -101 * 24 * 60
    assert not must_restart(pod(-5, -5), ca_map)
    assert must_restart(pod(long_ago, long_ago), ca_map)


def test_a_pod_that_waited_for_the_first_ca_is_not_named():
    just_made = new_ca(CHANGE + timedelta(minutes=5))
    assert not must_restart(pod(-60, 0.5), published([just_made]))


def test_a_serving_certificate_from_an_unpublished_ca_is_named():
    secret = {"data": {"tls.crt": encoded(new_leaf(NEW, ["proxy"], CHANGE).certificate_pem)}}
    finding = issuer_finding(secret, {"behind": published([OLD]), "current": CHANGED})
    assert finding.problem.endswith("nsgate-tls, in behind")
    assert issuer_finding(secret, {"current": CHANGED}) is None
    assert issuer_finding({}, {"current": CHANGED}) is None
