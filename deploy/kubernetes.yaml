# Two bridges, with one plugin as a sidecar and one behind a headless service.
# They need the Secrets plugbridge (STATE_URL, SEAL_KEY), plugbridge-tls and search-tls (ca.crt, tls.crt, tls.key).
# The bridges pass calls to each other at their pods' addresses, so a network policy must allow port 8000 between them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: plugbridge
data:
  plugbridge.toml: |
    [plugins.notes]
    address = "127.0.0.1:50051"

    [plugins.search]
    address = "search:50051"
    tls = { ca = "../tls/ca.crt", cert = "../tls/tls.crt", key = "../tls/tls.key" }

    [http]
    public_url = "https://mcp.example.com/mcp"

    [auth.jwt]
    issuer = "https://login.example.com"
    audience = "https://mcp.example.com/mcp"
    jwks_url = "https://login.example.com/jwks"

    # Spending, tasks, approvals and the history go to this store too, so the bridges need no writable volume.
    [state]
    url = "${STATE_URL}"
    seal_keys = ["${SEAL_KEY}"]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plugbridge
spec:
  replicas: 2
  # A new bridge is ready before an old one stops.
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: plugbridge }
  template:
    metadata:
      labels: { app: plugbridge }
    spec:
      # More than the bridge's preStop and shutdown_grace together.
      terminationGracePeriodSeconds: 30
      # As an init container that keeps running, a sidecar is stopped only after the bridge has drained.
      initContainers:
        - name: notes
          image: example.com/notes
          restartPolicy: Always
          env:
            - { name: PLUGBRIDGE_ADDRESS, value: "127.0.0.1:50051" }
      containers:
        - name: bridge
          image: example.com/plugbridge
          envFrom:
            - secretRef: { name: plugbridge }
          ports:
            - { name: http, containerPort: 8000 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          lifecycle:
            # Time for the pod to leave the service before it refuses new connections.
            preStop:
              exec: { command: [sleep, "5"] }
          volumeMounts:
            - { name: config, mountPath: /etc/plugbridge }
            - { name: tls, mountPath: /etc/tls }
      volumes:
        - { name: config, configMap: { name: plugbridge } }
        - { name: tls, secret: { secretName: plugbridge-tls } }
---
apiVersion: v1
kind: Service
metadata:
  name: plugbridge
spec:
  selector: { app: plugbridge }
  ports:
    - { port: 80, targetPort: http }
---
# Headless, so that the name gives the bridge every replica's address.
apiVersion: v1
kind: Service
metadata:
  name: search
spec:
  clusterIP: None
  selector: { app: search }
  ports:
    - { port: 50051 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: search
spec:
  replicas: 3
  selector:
    matchLabels: { app: search }
  template:
    metadata:
      labels: { app: search }
    spec:
      containers:
        - name: search
          image: example.com/search
          env:
            - { name: PLUGBRIDGE_ADDRESS, value: "0.0.0.0:50051" }
            - { name: PLUGBRIDGE_TLS_CERT, value: /etc/tls/tls.crt }
            - { name: PLUGBRIDGE_TLS_KEY, value: /etc/tls/tls.key }
            - { name: PLUGBRIDGE_TLS_CLIENT_CA, value: /etc/tls/ca.crt }
          lifecycle:
            # Time for DNS and the bridges to drop this replica, and for its calls to finish.
            preStop:
              exec: { command: [sleep, "60"] }
          volumeMounts:
            - { name: tls, mountPath: /etc/tls }
      terminationGracePeriodSeconds: 70
      volumes:
        - { name: tls, secret: { secretName: search-tls } }
