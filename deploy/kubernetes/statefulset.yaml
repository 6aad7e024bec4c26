# Each pod's volume outlives it, so its successor delivers the records that are still in its spool.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fairlead
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: fairlead
  serviceName: fairlead
  # Scaling waits for no other pod. An upgrade still replaces one at a time.
  podManagementPolicy: Parallel
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fairlead
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8787"
    spec:
      # The pause before the stop, grace_seconds, and 30 s to flush the records.
      terminationGracePeriodSeconds: 640
      # A service named fairlead would set FAIRLEAD_PORT to tcp://...
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Or else each start would open the private files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: fairlead
      containers:
        - name: fairlead
          image: fairlead
          ports:
            - name: http
              containerPort: 8787
          env:
            - name: FAIRLEAD_CONFIG
              value: /etc/fairlead/fairlead.toml
          envFrom:
            - secretRef:
                name: fairlead
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Time for the ingress to stop sending new requests here.
            preStop:
              sleep:
                seconds: 10
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: config, mountPath: /etc/fairlead, readOnly: true }
            - { name: data, mountPath: /var/lib/fairlead }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap:
            name: fairlead
        - name: tmp
          emptyDir:
            sizeLimit: 512Mi
  volumeClaimTemplates:
    # Records wait here while PostgreSQL is down, or once a newer pod has migrated it.
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
