# Prometheus rules. Scrape the port "health" of every nsgate Pod, and the API server.
groups:
  - name: nsgate
    rules:
      - alert: NsgateWebhookFailsOpen
        expr: sum(rate(apiserver_admission_webhook_fail_open_count{name=~".*[.]nsgate[.]dev"}[5m])) > 0
        for: 10m
        annotations: {summary: The API server cannot reach the webhook. Run nsgate status.}
      - alert: NsgateHasNoKeeper
        expr: absent(nsgate_keeper_leading == 1)
        for: 5m
        annotations: {summary: "No keeper runs. Tags and grants go stale, and deleting a member namespace hangs."}
      - alert: NsgateKeeperReportsProblems
        expr: max(nsgate_keeper_problems) > 0
        for: 30m
        annotations: {summary: "The keeper cannot patch an object or watch a kind. Run nsgate status."}
      - alert: NsgateStatusNotWritten
        expr: max(nsgate_status_write_failing) > 0
        for: 5m
        annotations: {summary: "The keeper cannot write nsgate-status, so drains do not end. Run nsgate status."}
      - alert: NsgateLargeChange
        expr: time() - max by (scope) (nsgate_large_change_seconds) < 900
        annotations: {summary: "One edit has added or removed many members of scope {{ $labels.scope }}. Run nsgate status."}
      - alert: NsgateChangeHeld
        expr: max(nsgate_held_changes) > 0
        for: 5m
        annotations: {summary: "A scope's brake holds back a large edit. Undo the edit, or run nsgate confirm."}
      - alert: NsgateSourceBroken
        expr: max(nsgate_broken_sources) > 0
        for: 10m
        annotations: {summary: The config or a live list is missing or malformed. Its last good version still applies.}
      - alert: NsgateCertificateExpiresSoon
        expr: min(nsgate_certificate_expiry_seconds > 0) - time() < 14 * 86400
        annotations: {summary: The serving certificate was not renewed and expires within 14 days.}
      - alert: NsgateDrainIsLong
        expr: max(nsgate_draining_namespaces) > 0
        for: 1d
        annotations: {summary: A namespace that opted out still waits for objects or finalizers. Run nsgate status.}
      - alert: NsgateHandlersFail
        expr: sum(rate(nsgate_call_failures_total[10m])) > 0
        for: 30m
        annotations: {summary: A handler keeps raising exceptions. See the controller's log.}
      - alert: NsgateClusterDown
        expr: nsgate_cluster_up == 0
        for: 10m
        annotations: {summary: "Cluster {{ $labels.cluster }} is {{ $labels.reason }}."}
      - alert: NsgateShardsStuck
        expr: max by (shards) (nsgate_shard_moving_namespaces) > 0 or max by (shards) (nsgate_shard_replicas) == 0
        for: 5m
        annotations: {summary: "Some namespaces of {{ $labels.shards }} are served by no Pod. Run nsgate status."}
      - alert: NsgateViewerFenced
        expr: max(nsgate_proxy_problems{type="fenced"}) > 0
        for: 2m
        annotations: {summary: "The proxy keeps refusing an operator's writes in a member. Run nsgate status."}
      - alert: NsgateViewerBehind
        expr: max(nsgate_proxy_problems{type=~"unreadable|stranded"}) > 0
        for: 2m
        annotations: {summary: "The proxy cannot show an operator one of its kinds. nsgate status names the cause."}
      - alert: NsgateWriteNotRepeated
        expr: max(nsgate_proxy_problems{type="unrepeated"}) > 0
        for: 5m
        annotations: {summary: "An operator may have given up on a write that the proxy refused. Run nsgate status."}
      - alert: NsgateOperatorUnconfined
        expr: max(nsgate_unconfined_accounts) > 0
        for: 10m
        annotations: {summary: "An adopted operator has cluster-wide rights again. nsgate status names them."}
