#!/bin/bash
# The node's first process. It runs in the node's folder, with the addresses from files.py as variables.
set -eu

# Nothing that the daemons write may reach the machine's own folders.
mount --make-rshared /
for folder in run var/lib var/log opt usr/libexec tmp; do
  mkdir -p "root/$folder"
  mount --rbind "root/$folder" "/$folder"
done
mount --bind hosts /etc/hosts
if [ -f /etc/resolv.conf ]; then mount --bind resolv.conf /etc/resolv.conf; fi
hostname node

ip link set lo up
ip link add bridge0 address 02:00:00:00:00:01 type bridge
ip address add "$NODE_ADDRESS/16" dev bridge0
ip link set bridge0 up
ip route add default dev bridge0
echo 1 > /proc/sys/net/ipv4/ip_forward

mkdir -p /var/lib/volumes
for number in $(seq "$VOLUMES"); do mkdir -m 777 "/var/lib/volumes/$number"; done

# Starts a daemon once the command in $AFTER succeeds. The file `ended` names each daemon that has ended.
daemon() {
  {
    until ${AFTER:-true} > /dev/null 2>&1; do sleep 0.3; done
    "$@" > "logs/$1.log" 2>&1 || true
    echo "$1" >> ended
  } &
}

daemon containerd --config=containerd.toml
daemon etcd --data-dir=/var/lib/etcd --unsafe-no-fsync \
  --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379
daemon kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
  --advertise-address="$NODE_ADDRESS" --service-cluster-ip-range="$SERVICE_RANGE" \
  --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv \
  --service-account-key-file=accounts.crt --service-account-signing-key-file=accounts.key \
  --service-account-issuer=https://kubernetes.default.svc.cluster.local \
  --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --allow-privileged \
  --kubelet-preferred-address-types=InternalIP

AFTER="test -e serving"
daemon kube-controller-manager --kubeconfig=kube-controller-manager.kubeconfig --use-service-account-credentials \
  --root-ca-file=ca.crt --secure-port=0 --leader-elect=false --kube-api-qps=200 --kube-api-burst=400
daemon kube-scheduler --kubeconfig=kube-scheduler.kubeconfig --secure-port=0 --leader-elect=false
daemon kube-proxy --config=kube-proxy.json
daemon kubelet --config=kubelet.json --kubeconfig=kubelet.kubeconfig --node-ip="$NODE_ADDRESS"
daemon coredns -conf Corefile

# The owner holds the other end of standard input, so this ends however the owner does.
cat > /dev/null
