apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fairlead
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: fairlead
  # Two go on serving while an upgrade replaces the third.
  minReplicas: 3
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
