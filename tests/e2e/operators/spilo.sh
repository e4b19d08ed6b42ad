# Starts Patroni from the variables that Zalando's operator sets for Spilo.
set -eu
umask 077
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=db -keyout /tmp/key -out /tmp/crt
export PATRONI_CONFIGURATION="
scope: $SCOPE
name: $HOSTNAME
restapi: {listen: '0.0.0.0:8008', connect_address: '$POD_IP:8008'}
kubernetes:
  namespace: $POD_NAMESPACE
  labels: $KUBERNETES_LABELS
  scope_label: $KUBERNETES_SCOPE_LABEL
  role_label: $KUBERNETES_ROLE_LABEL
  leader_label_value: master
  use_endpoints: true
  pod_ip: $POD_IP
  ports: [{name: postgresql, port: 5432}]
bootstrap:
  dcs: {}
  post_bootstrap: psql -c 'CREATE ROLE admin'
postgresql:
  listen: '0.0.0.0:5432'
  connect_address: '$POD_IP:5432'
  data_dir: $PGROOT/data
  pg_hba: [local all all trust, host all all all md5, host replication all all md5]
  parameters: {ssl: 'on', ssl_cert_file: /tmp/crt, ssl_key_file: /tmp/key}
  authentication:
    superuser: {username: $PGUSER_SUPERUSER, password: '$PGPASSWORD_SUPERUSER'}
    replication: {username: $PGUSER_STANDBY, password: '$PGPASSWORD_STANDBY'}
"
exec patroni
