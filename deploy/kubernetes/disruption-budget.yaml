apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fairlead
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: fairlead
