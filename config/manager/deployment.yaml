apiVersion: apps/v1
kind: Deployment
metadata:
  name: kvfleet
spec:
  replicas: 2
  # An old Pod goes on serving until a new one is ready.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      serviceAccountName: kvfleet
      enableServiceLinks: false
      # The user comes from the image, which leaves OpenShift free to assign another.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      # Replicas are spread evenly over the nodes, not counting the tainted and cordoned ones.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: {app.kubernetes.io/name: kvfleet}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: kvfleet
          image: kvfleet:dev
          args:
            - run
            - --config=/etc/kvfleet/config.yaml
            - --metrics-secure
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/kvfleet, readOnly: true}
      volumes:
        - name: config
          configMap: {name: kvfleet-config}
