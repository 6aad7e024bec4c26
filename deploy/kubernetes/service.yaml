apiVersion: v1
kind: Service
metadata:
  name: fairlead
spec:
  selector:
    app.kubernetes.io/name: fairlead
  ports:
    - name: http
      port: 8787
      targetPort: http
