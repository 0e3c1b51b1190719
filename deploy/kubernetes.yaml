# Sandpost beside an application. Replace both images and NATS_URL, and create the secret:
#   kubectl create secret generic sandpost-nats --from-file=nats.creds
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: { app: shop }
  template:
    metadata:
      labels: { app: shop }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      # The application's time to stop, plus Sandpost's `--grace`.
      terminationGracePeriodSeconds: 45
      containers:
        - name: app
          image: your-application
      initContainers:
        # A sidecar (Kubernetes 1.29 and later) starts before the application and stops after it.
        - name: sandpost
          restartPolicy: Always
          # Your manifest and plugins on top of deploy/Dockerfile; see docs/operations.md.
          image: your-sandpost-project
          env:
            - { name: NATS_URL, value: "nats://nats:4222" }
            - { name: NATS_CREDS, value: /secrets/nats.creds }
          ports:
            - { name: admin, containerPort: 9090 }
          # The application starts once its events will be kept. A first start may have to wait for NATS and compile
          # every plugin, so it gets half an hour.
          startupProbe:
            httpGet: { path: /startedz, port: admin }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          # There is no readiness probe: it would take the application out of service whenever a route is in trouble.
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: cache, mountPath: /cache }
            - { name: nats, mountPath: /secrets, readOnly: true }
      volumes:
        - name: cache
          emptyDir: {}
        - name: nats
          secret: { secretName: sandpost-nats }
