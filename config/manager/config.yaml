apiVersion: kvfleet.io/v1alpha1
kind: Config
