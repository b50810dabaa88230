apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Values.instance }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "kvfleet.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{ include "kvfleet.labels" . }}
  template:
    metadata:
      labels: {{ merge (include "kvfleet.labels" . | fromYaml) (.Values.podLabels | default dict) | toJson }}
      {{- /* kvfleet reloads all of its file but discovery, so only a change of that rolls the Pods. */}}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- with .Values.config.discovery }}
      {{- $_ := set $annotations "kvfleet.io/discovery" (toJson . | sha256sum | trunc 10) }}
      {{- end }}
      {{- with $annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Values.instance }}
      enableServiceLinks: false
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        {{- range .Values.topologySpreadConstraints }}
        - {{ toJson . }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: {{ include "kvfleet.labels" . }}
          matchLabelKeys: [pod-template-hash]
        {{- end }}
      containers:
        - name: kvfleet
          image: {{ quote .Values.image }}
          args:
            - run
            - --config=/etc/kvfleet/config.yaml
            {{- if .Values.metrics.secure }}
            - --metrics-secure
            {{- end }}
            {{- if ne .Values.instance "kvfleet" }}
            - --instance={{ .Values.instance }}
            {{- end }}
            {{- with .Values.namespaces }}
            - --namespaces={{ join "," . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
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
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/kvfleet, readOnly: true}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Values.instance }}-config}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Values.instance }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "kvfleet.labels" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "kvfleet.labels" . }}
