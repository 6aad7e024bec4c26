# Needs Kubernetes 1.30 or later, a Gateway, PostgreSQL, Valkey and the secret "fairlead": see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fairlead
labels:
  - pairs:
      app.kubernetes.io/name: fairlead
    includeSelectors: true
resources:
  - statefulset.yaml
  - service.yaml
  - httproute.yaml
  - disruption-budget.yaml
  - autoscaler.yaml
# The map's name holds its hash, so a changed config rolls the pods.
configMapGenerator:
  - name: fairlead
    files:
      - fairlead.toml
images:
  - name: fairlead
    newName: registry.example.com/fairlead
    newTag: 0.3.0
