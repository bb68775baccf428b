# Three members. docs/deployment.md describes this file.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ringkeeper
data:
  zoo.cfg: |
    dataDir=/data
    clientPort=2181
    tickTime=2000
    initLimit=10
    syncLimit=5
    # A pod's name may not resolve yet when it starts.
    quorumListenOnAllIPs=true
    server.1=ringkeeper-0.ringkeeper-members:2888:3888
    server.2=ringkeeper-1.ringkeeper-members:2888:3888
    server.3=ringkeeper-2.ringkeeper-members:2888:3888
    4lw.commands.whitelist=ruok,srvr,mntr,envi,isro
    # For `ringkeeper admin` inside the pod. Probes and scrapes use port 7000, which changes nothing.
    admin.serverAddress=127.0.0.1
    metricsProvider.className=org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider
    metricsProvider.httpPort=7000
---
apiVersion: v1
kind: Service
metadata:
  name: ringkeeper-members
spec:
  clusterIP: None
  # No member is ready before they have found each other.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: ringkeeper
  ports:
    - { name: quorum, port: 2888 }
    - { name: election, port: 3888 }
    # Here and not beside the client port, so that a member with no quorum is scraped too.
    - { name: metrics, port: 7000 }
---
apiVersion: v1
kind: Service
metadata:
  name: ringkeeper
spec:
  selector:
    app.kubernetes.io/name: ringkeeper
  ports:
    - { name: client, port: 2181 }
---
# Whoever reaches a member's ports can join as a learner, and be sent every znode.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ringkeeper
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: ringkeeper
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 2181 }, { port: 7000 }]
    - ports: [{ port: 2888 }, { port: 3888 }]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: ringkeeper
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ringkeeper
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: ringkeeper
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ringkeeper
spec:
  serviceName: ringkeeper-members
  replicas: 3
  # In order, the first would wait for a quorum for ever.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: ringkeeper
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ringkeeper
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7000"
    spec:
      automountServiceAccountToken: false
      # Or the Service would set variables that start with RINGKEEPER_.
      enableServiceLinks: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: ringkeeper
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: ringkeeper
          # Push the image to your own registry, and name it here.
          image: ringkeeper:latest
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -ec
            - expr "${POD_NAME##*-}" + 1 >/data/myid; exec ringkeeper serve /conf/zoo.cfg
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - { name: RINGKEEPER_LOG_FORMAT, value: json }
          ports:
            - { name: client, containerPort: 2181 }
            - { name: quorum, containerPort: 2888 }
            - { name: election, containerPort: 3888 }
            - { name: metrics, containerPort: 7000 }
          # Allows half an hour for an import or a recovery.
          startupProbe:
            httpGet: { path: /health/live, port: metrics }
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: { path: /health/live, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /health/ready, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 2
          # The server runs as many executors as the limit allows cores.
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { cpu: "2", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: conf, mountPath: /conf, readOnly: true }
      volumes:
        - name: conf
          configMap:
            name: ringkeeper
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
