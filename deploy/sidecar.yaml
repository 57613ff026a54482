# fenceproxy beside an app. Build the image from the Dockerfile, and put both images' names below.
# The app connects to 127.0.0.1:6432, and nothing outside the pod can.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fenceproxy
data:
  config.toml: |
    [[listener]]
    protocol = "postgres"
    listen = "127.0.0.1:6432"
    upstream = "${DATABASE_ADDRESS}"
    upstream_tls = "verify-full"

    [metrics]
    listen = "0.0.0.0:9187" # The kubelet and Prometheus come from outside the pod.

    [admin]
    listen = "/run/fenceproxy/admin.sock"

    [fence]
    tenant_column = "org_id"
    mode = "observe"

    [limits]
    drain_timeout = "15s"

    [log]
    format = "json"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      # It must cover the app's own shutdown, and then limits.drain_delay and limits.drain_timeout.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: app}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: fenceproxy
          image: fenceproxy:1
          imagePullPolicy: Always
          restartPolicy: Always # This makes it a sidecar, which starts before the app and stops after it.
          env:
            - {name: DATABASE_ADDRESS, value: "db.internal:5432"}
          ports:
            - {name: metrics, containerPort: 9187}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          resources:
            # limits.memory defaults to half of the memory limit.
            requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 16Mi}
            limits: {cpu: "1", memory: 256Mi, ephemeral-storage: 16Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/fenceproxy, readOnly: true}
            - {name: run, mountPath: /run/fenceproxy}
      containers:
        - name: app
          image: app:1
          imagePullPolicy: Always
          env:
            - {name: PGHOST, value: 127.0.0.1}
            - {name: PGPORT, value: "6432"}
          resources:
            requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 256Mi}
            limits: {cpu: "1", memory: 256Mi, ephemeral-storage: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: policy
          configMap: {name: fenceproxy}
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: app
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: app}
