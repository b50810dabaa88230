apiVersion: v1
kind: Service
metadata:
  name: kvfleet-metrics
spec:
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
