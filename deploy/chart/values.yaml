image: nsgate:0.1.0
imagePullPolicy: ''
imagePullSecrets: []
labels: {}
priorityClassName: ''
nodeSelector: {}
tolerations: []
affinity: {}
hostNetwork: false
httpProxy: ''
httpsProxy: ''
noProxy: ''
webhook:
  replicas: 2
  resources:
    requests:
      cpu: 100m
      memory: 96Mi
    limits:
      memory: 512Mi
  port: 8443
  healthPort: 8080
proxy:
  replicas: 2
  resources:
    requests:
      cpu: 50m
      memory: 224Mi
    limits:
      memory: 512Mi
keeper:
  replicas: 1
  resources:
    requests:
      cpu: 50m
      memory: 192Mi
    limits:
      memory: 512Mi
controller:
  replicas: 1
  resources:
    requests:
      cpu: 50m
      memory: 448Mi
    limits:
      memory: 1Gi
decorator:
  replicas: 1
  resources:
    requests:
      cpu: 50m
      memory: 256Mi
    limits:
      memory: 1Gi
serviceMonitor:
  enabled: false
alerts:
  enabled: false
networkPolicy:
  enabled: false
flowSchema:
  enabled: false
certManager:
  enabled: false
