apiVersion: v1
kind: ServiceAccount
metadata:
  name: kvfleet
  namespace: kvfleet-system
